"""Interpreting tables as an event log."""

from pygmbr.readers.events.reader import read_events

__all__ = ["read_events"]
