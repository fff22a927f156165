"""Headrace in other people's programs."""
