"""Token-level decoding with torch."""
