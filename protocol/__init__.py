"""This package holds parsers, formats and rules. It has no sockets, threads or clocks."""
