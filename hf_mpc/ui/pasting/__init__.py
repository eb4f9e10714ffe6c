"""Convert text that a user pasted to a thread."""
