"""Tensor operations: sparse products, interaction matrices, top-k and indexing."""
