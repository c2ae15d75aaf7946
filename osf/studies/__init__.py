"""The studies of the two papers. They use every diagnostic, so they are in the top layer."""
