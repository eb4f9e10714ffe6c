"""Cards, export and upload to the Hugging Face Hub."""
