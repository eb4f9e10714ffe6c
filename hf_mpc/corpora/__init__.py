"""The registry and downloads of the public corpora."""
