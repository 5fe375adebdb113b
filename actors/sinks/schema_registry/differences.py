"""Describes how two Avro schemas differ, in the ways that decide whether a registry finds them compatible."""

from typing import Any, NamedTuple


class _Field(NamedTuple):
    """A field of a record, with its type in words."""

    type: str
    has_default: bool


def differences(old: Any, new: Any) -> list[str]:
    """Return a clause for each difference between two parsed schemas, such as "total was int and is string"."""
    before: dict[str, _Field] = {}
    after: dict[str, _Field] = {}
    kinds = _describe(old, "", before), _describe(new, "", after)
    if names_differ(old, new):
        kinds = _full_name(old), _full_name(new)
    clauses = [f"the schema was {kinds[0]} and is {kinds[1]}"] * (kinds[0] != kinds[1])
    for path, field in after.items():
        if path not in before:
            clauses.append(f"{path} is new{'' if field.has_default else ' and has no default'}")
        elif before[path].type != field.type:
            clauses.append(f"{path} was {before[path].type} and is {field.type}")
    gone = (path for path in before if path not in after)
    return clauses + [f"{path} is gone{'' if before[path].has_default else ' and had no default'}" for path in gone]


def names_differ(old: Any, new: Any) -> bool:
    """Return whether both schemas are records, with different names."""
    return len({_full_name(old), _full_name(new)} - {""}) == 2


def _full_name(schema: Any) -> str:
    parts = (schema.get("namespace"), schema.get("name")) if isinstance(schema, dict) else ()
    return ".".join(str(part) for part in parts if part)


def _describe(schema: Any, prefix: str, fields: dict[str, _Field]) -> str:
    """Return a type in words, and add the fields of the records in it to `fields`."""
    if isinstance(schema, list):
        members = [_describe(member, prefix, fields) for member in schema if member != "null"]
        return "nullable " * ("null" in schema) + " or ".join(members)
    if not isinstance(schema, dict):
        return str(schema).rpartition(".")[2]
    if schema.get("type") == "array":
        return f"array of {_describe(schema.get('items'), prefix, fields)}"
    if schema.get("logicalType") == "decimal":
        return f"decimal({schema.get('precision')},{schema.get('scale', 0)})"
    if schema.get("type") != "record":
        return _describe(schema.get("type"), prefix, fields)
    name = str(schema.get("name")).rpartition(".")[2]
    for field in schema.get("fields", ()):
        # `before` defines the row's record for `after` too, so its fields are shown as plain columns.
        path = ("" if prefix == "before." and name == "Value" else prefix) + field["name"]
        fields[path] = _Field(_describe(field["type"], f"{path}.", fields), "default" in field)
    return name
