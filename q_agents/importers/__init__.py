"""Checkpoint importers, one module per source. No importer executes code from a file."""
