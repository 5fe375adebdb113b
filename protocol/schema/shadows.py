"""This module knows the names that online schema change tools give to their shadow tables."""

import re

_NAME = re.compile(r"_(.+)_(?:gho|ghc|del|new|old)", re.S)


def real_names(name: str) -> list[str]:
    """List the tables that a table with this name could be a shadow table of."""
    return [found[1]] if (found := _NAME.fullmatch(name)) else []
