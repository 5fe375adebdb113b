"""This package writes the `tailrace` output format."""
