"""A first run that needs no data: the sample, and the tour that trains on it."""
