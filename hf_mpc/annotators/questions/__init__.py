"""Question detection."""
