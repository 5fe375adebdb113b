"""This package writes the `maxwell` output format."""
