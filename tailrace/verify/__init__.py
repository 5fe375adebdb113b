"""Compares a table destination with its source while both change. docs/table-destinations.md gives the rule."""
