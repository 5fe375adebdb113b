"""The sinks: one package for each kind of destination, and the code that they share. Start with `registry.py`."""
