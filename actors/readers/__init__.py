"""The Reader classes, which produce batches from a source, and the actors that host them."""
