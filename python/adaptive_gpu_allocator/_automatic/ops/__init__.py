"""Gives each call of PyTorch on the stand-in a GPU's result."""
