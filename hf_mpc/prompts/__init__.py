"""Prompt formats: how a thread becomes token ids."""
