"""Compares a replica with its source while both go on changing. docs/replicas.md gives the rule."""
