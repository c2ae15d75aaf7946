"""Attacks and certificates on the rollout engine, for evaluation and checkpoint selection."""
