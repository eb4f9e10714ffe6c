"""Blind human evaluation."""
