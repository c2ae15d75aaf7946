"""One module for each result type, which formats it as tables and sentences."""
