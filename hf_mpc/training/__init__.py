"""Fine-tuning: run settings, batching, LoRA and the Trainer set-up."""
