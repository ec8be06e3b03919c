"""Notices what the CPU cannot stand in for, and has the job wait for a GPU."""
