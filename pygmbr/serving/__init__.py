"""Saved models, and recommendations in the ids of the input."""
