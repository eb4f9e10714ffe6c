"""LDA topics."""
