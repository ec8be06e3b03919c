"""Runs what Ray gives a worker in a child process, as a job of agarun's. See docs/guide/ray.md."""
