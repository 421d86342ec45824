"""Funnel: `model` defines the model, and the other modules its components."""

from pygmbr.models.funnel.model import Funnel

__all__ = ["Funnel"]
