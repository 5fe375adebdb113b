"""This package holds the handlers, and the actors that run them."""
