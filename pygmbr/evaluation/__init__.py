"""Ranking metrics on held-out pairs, and significance tests."""
