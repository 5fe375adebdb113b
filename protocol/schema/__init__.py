"""This package holds table definitions, and parses and applies the DDL that changes them."""
