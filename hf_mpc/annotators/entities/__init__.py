"""Domain terms and phrases."""
