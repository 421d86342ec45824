"""The named data sets: their registry and their downloads."""
