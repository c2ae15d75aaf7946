"""Sound bounds on a Q-network's outputs over a box of inputs."""
