"""Readers of event logs, pair files and id lists."""
