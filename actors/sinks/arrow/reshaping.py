"""Gives Arrow rows the columns and types of another table, and the rows of a table without a key their ids."""

import os
import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.actors.sinks.arrow.conversion import ColumnValueError, arrow_type, from_rows, to_rows
from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.values import RowSet, UnstorableValueError, Values, check_values, kind_of, map_values

ROW_ID = Column("_tailrace_row", "binary", nullable=False, length=16)
"""The key that a table without one gets. Its values are unique, and mean nothing."""


def with_key(schema: Table) -> Table:
    """Return a table's columns and key as the destination has them."""
    return schema if schema.key else schema._replace(columns=(*schema.columns, ROW_ID), key=(ROW_ID.name,))


def reshape(
    rows: pa.Table,
    old: Sequence[Column],
    new: Sequence[Column],
    sources: Mapping[str, str] | None = None,
    values: Mapping[str, object] | None = None,
) -> pa.Table:
    """Return rows with the columns `new` in place of `old`, or raise a ColumnValueError.

    A column takes its entry in `values`. Otherwise it takes the values of the old column that `sources` names for it,
    which by default has the same name. Otherwise it is NULL, except that `ROW_ID` gets new ids.
    """
    known, count, arrays = {column.name: column for column in old}, rows.num_rows, []
    for column in new:
        source = column.name if sources is None else sources.get(column.name, "")
        if values and column.name in values:
            arrays.append(pa.repeat(_from_python(column, [values[column.name]])[0], count))
        elif source in known:
            arrays.append(_converted(rows, known[source], column))
        else:
            arrays.append(_new_ids(count) if column == ROW_ID else pa.nulls(count, arrow_type(column)))
    return pa.Table.from_arrays(arrays, [column.name for column in new])


def _converted(rows: pa.Table, old: Column, new: Column) -> pa.ChunkedArray:
    array, type = rows[old.name], arrow_type(new)
    if array.type == type:
        return array
    if any(is_kind(array.type) and is_kind(type) for is_kind in (pa.types.is_integer, pa.types.is_decimal)):
        try:
            return array.cast(type)
        except pa.ArrowInvalid:
            pass  # The conversion below says what does not fit.
    return _from_python(new, _without_padding(to_rows([old], rows).values[0], old, new))


def _without_padding(values: Values, old: Column, new: Column) -> Values:
    """Remove the zeros that a shard's numbers got from the larger scale of the merged table's column."""
    scale = {"integer": 0, "decimal": new.scale}.get(kind_of(new))
    if scale is None or kind_of(old) not in ("decimal", "text"):
        return values
    zeros = re.compile(rf"(?<=\.[0-9]{{{scale}}})0+\Z" if scale else r"\.0+\Z")
    return map_values(lambda text: zeros.sub("", text), values)


def _from_python(column: Column, values: Sequence[object]) -> pa.ChunkedArray:
    try:
        return from_rows(RowSet([column], [check_values(column, values)]))[0]
    except UnstorableValueError as error:
        raise ColumnValueError(column, error) from None


def _new_ids(count: int) -> pa.Array:
    """Return ids that share a random prefix, so that they compress well and their files' bounds seldom overlap."""
    numbers = pa.arange(0, count).cast(pa.uint32()).view(pa.binary(4)).cast(pa.binary())
    return pc.binary_join_element_wise(pa.scalar(os.urandom(12)), numbers, pa.scalar(b""))
