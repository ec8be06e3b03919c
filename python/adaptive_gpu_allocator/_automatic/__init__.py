"""Migrates a PyTorch program that knows nothing of AGA. docs/migration.md describes it."""
