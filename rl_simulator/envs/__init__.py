"""Simulators: Atari and Gymnasium environments with snapshots."""
