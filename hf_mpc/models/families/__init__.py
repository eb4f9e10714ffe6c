"""The model families. These modules import torch only inside methods, so help stays fast."""
