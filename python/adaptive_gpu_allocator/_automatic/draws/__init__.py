"""Random numbers on "cuda"."""
