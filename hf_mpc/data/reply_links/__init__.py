"""Prediction of reply links for chat that has none; `linker.link_messages` is the entry point."""
