"""Adapters from a user's torch module or Python function to a Q-function."""
