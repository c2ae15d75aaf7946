"""Stable-Baselines3 zips, with the RL Zoo settings and VecNormalize statistics beside them."""
