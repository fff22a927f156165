"""Iterating, and resuming."""
