"""Q-values against Monte Carlo returns."""
