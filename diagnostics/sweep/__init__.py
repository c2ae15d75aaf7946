"""Experiments over training variants and seeds."""
