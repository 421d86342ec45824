"""Vectorised samplers. A model picks one, and the trainer draws its batches."""
