"""Lets a job import adaptive_gpu_allocator in an environment that does not have it."""

import sys

# Last, so that a copy in the environment wins. Importing pathlib would slow every start.
sys.path.append(__file__.rsplit("/", 2)[0] + "/python")
