"""Convert exports and corpora to datasets of threads, and load such datasets."""
