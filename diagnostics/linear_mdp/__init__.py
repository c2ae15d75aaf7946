"""The linear MDP examples."""
