"""The audit and its verdicts."""
