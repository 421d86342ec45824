"""Top-k lists from a model's scores, with exclusions and the fallback ranking."""
