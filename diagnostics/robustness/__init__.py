"""Scores under attack, and certificates."""
