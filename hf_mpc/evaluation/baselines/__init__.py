"""Predictors that need no neural model. `evaluation.floors` fits and scores them."""
