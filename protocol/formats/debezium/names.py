"""Debezium's adjustment modes, which turn the names of schemas and fields into names that Avro accepts."""

import re

MODES = ("none", "avro", "avro_unicode")


def schema_name(name: str, mode: str) -> str:
    """Adjust a schema's full name. Its dots stay."""
    return _adjusted(name, mode, ".")


def field_name(name: str, mode: str) -> str:
    """Adjust a column's name."""
    return _adjusted(name, mode, "")


def _adjusted(name: str, mode: str, allowed: str) -> str:
    if mode == "avro":
        plain = re.sub(f"[^A-Za-z0-9_{allowed}]", lambda found: "_" * len(_code_units(found[0])), name)
        return f"_{plain}" if plain[:1].isdigit() else plain
    if mode == "avro_unicode":  # An underscore is escaped too, so no two names give the same result.
        return re.sub(f"^[0-9]|[^A-Za-z0-9{allowed}]", lambda found: "".join(_code_units(found[0])), name)
    return name


def _code_units(character: str) -> list[str]:
    """Java counts a character above U+FFFF as two."""
    return [f"_u{unit}" for unit in character.encode("utf-16-be").hex(" ", 2).split()]
