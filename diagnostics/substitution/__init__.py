"""Action-substitution curves."""
