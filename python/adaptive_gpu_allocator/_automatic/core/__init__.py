"""The base of the package: which tensors are on the stand-in, and what each thread is doing."""
