"""Hyperparameter search on Optuna, with the same budget for every model."""
