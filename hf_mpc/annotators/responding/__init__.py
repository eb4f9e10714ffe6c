"""Predict whether a helper writes the next message."""
