"""One module for each command. Each defines `run_command`, whose parameters are its options."""
