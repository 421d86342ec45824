"""Runs and sweeps: from a configuration to a directory of results."""
