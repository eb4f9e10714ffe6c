"""The packed forward pass, the loss and the likelihood of replies."""
