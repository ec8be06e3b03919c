"""Migrates a PyTorch program that knows nothing of AGA. docs/guide/migration.md describes it."""
