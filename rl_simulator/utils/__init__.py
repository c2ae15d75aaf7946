"""Errors, files, parsing, imports, settings and fingerprints."""
