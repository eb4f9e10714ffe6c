"""Prediction of the next speaker and of the addressee."""
