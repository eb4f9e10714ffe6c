"""Redaction rules for names, credentials and contact details, shared by datasets and models."""
