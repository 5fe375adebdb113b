"""This package writes the `canal` output format."""
