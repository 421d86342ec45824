"""The event table, its split into train, validation and test, and its graph."""
