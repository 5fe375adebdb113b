"""Compares a table destination with its source while both change, and repairs it. docs/verify.md gives the rules."""
