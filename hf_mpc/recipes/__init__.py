"""Experiments as data, and the code that reruns them."""
