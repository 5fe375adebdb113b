"""Maps each column to Debezium's type: the form in which its values are written, and its Kafka Connect schema."""

from enum import IntEnum, auto
from typing import NamedTuple

from tailrace.protocol.formats.debezium.schemas import CONNECT, Schema, members, struct, typed
from tailrace.protocol.schema.table import Column
from tailrace.protocol.schema.types import BLOBS, GEOMETRIES


class TypeSettings(NamedTuple):
    """The modes that choose a column's type."""

    decimals: str
    unsigned_bigints: str
    times: str
    binaries: str


class Form(IntEnum):
    """How a value is written. _values.pxi mirrors this."""

    INTEGER = 0
    WRAPPED = auto()
    BOOLEAN = auto()
    NONZERO = auto()
    """A boolean that says whether an integer is other than zero."""
    BITS = auto()
    FLOAT = auto()
    DOUBLE = auto()
    DECIMAL = auto()
    DECIMAL_DOUBLE = auto()
    DECIMAL_STRING = auto()
    VARIABLE_DECIMAL = auto()
    STRING = auto()
    BYTES = auto()
    BASE64 = auto()
    BASE64_URL = auto()
    HEX = auto()
    JSON = auto()
    SET = auto()
    TIME_MILLIS = auto()
    TIME_MICROS = auto()
    TIME_NANOS = auto()
    ISO_TIME = auto()
    DATE = auto()
    ISO_DATE = auto()
    MILLIS = auto()
    TRUNCATED_MILLIS = auto()
    MICROS = auto()
    NANOS = auto()
    ISO_DATETIME = auto()
    ZONED = auto()
    GEOMETRY = auto()
    POINT = auto()
    VECTOR = auto()
    DECLARED = auto()
    """The value has its column's form. This member and those below describe a value, and are not forms."""
    OPTIONAL = auto()
    """The value is null in a column that is NOT NULL."""
    ABSENT = auto()
    """The image lacks the value."""


class ConnectField(NamedTuple):
    """How one column is written, and its schema."""

    form: Form
    size: int
    """The bits of an INTEGER or of BITS; the scale of a DECIMAL."""
    schema: Schema


def _logical(name: str, fields: str, doc: str) -> Schema:
    return struct(members(fields), f"io.debezium.data.{name}", optional=True, version=1, doc=doc)


PLAIN: dict[Form, Schema] = {
    Form.INTEGER: typed("int64"),
    Form.WRAPPED: typed("int64"),
    Form.BOOLEAN: typed("boolean"),
    Form.NONZERO: typed("boolean"),
    Form.FLOAT: typed("float"),
    Form.DOUBLE: typed("double"),
    Form.DECIMAL_DOUBLE: typed("double"),
    Form.DECIMAL_STRING: typed("string"),
    Form.VARIABLE_DECIMAL: _logical("VariableScaleDecimal", "scale:int32 value:bytes", "Variable scaled decimal"),
    Form.STRING: typed("string"),
    Form.BYTES: typed("bytes"),
    **dict.fromkeys((Form.BASE64, Form.BASE64_URL, Form.HEX), typed("string")),
    Form.JSON: typed("string", "data.Json"),
    Form.SET: typed("string"),
    Form.TIME_MILLIS: typed("int32", f"{CONNECT}.Time"),
    Form.TIME_MICROS: typed("int64", "time.MicroTime"),
    Form.TIME_NANOS: typed("int64", "time.NanoTime"),
    Form.ISO_TIME: typed("string", "time.IsoTime"),
    Form.DATE: typed("int32", "time.Date"),
    Form.ISO_DATE: typed("string", "time.IsoDate"),
    Form.MILLIS: typed("int64", "time.Timestamp"),
    Form.TRUNCATED_MILLIS: typed("int64", f"{CONNECT}.Timestamp"),
    Form.MICROS: typed("int64", "time.MicroTimestamp"),
    Form.NANOS: typed("int64", "time.NanoTimestamp"),
    Form.ISO_DATETIME: typed("string", "time.IsoTimestamp"),
    Form.ZONED: typed("string", "time.ZonedTimestamp"),
    Form.GEOMETRY: _logical("geometry.Geometry", "wkb:bytes srid:int32?", "Geometry"),
    Form.POINT: _logical("geometry.Point", "x:double y:double wkb:bytes? srid:int32?", "Geometry (POINT)"),
    Form.VECTOR: {"type": "array", "items": {"type": "float", "optional": False}} | typed("array", "data.FloatVector"),
}
"""The schemas that take no parameters."""

BINARY_MODES = {"bytes": Form.BYTES, "base64": Form.BASE64, "base64-url-safe": Form.BASE64_URL, "hex": Form.HEX}
TIME_MODES = {
    "adaptive_time_microseconds": {"date": Form.DATE, "time": Form.TIME_MICROS, "datetime": Form.MILLIS},
    "connect": {"date": Form.DATE, "time": Form.TIME_MILLIS, "datetime": Form.TRUNCATED_MILLIS},
    "isostring": {"date": Form.ISO_DATE, "time": Form.ISO_TIME, "datetime": Form.ISO_DATETIME},
    "microseconds": {"date": Form.DATE, "time": Form.TIME_MICROS, "datetime": Form.MICROS},
    "nanoseconds": {"date": Form.DATE, "time": Form.TIME_NANOS, "datetime": Form.NANOS},
}
_FORMS = {
    **dict.fromkeys(GEOMETRIES, Form.GEOMETRY),
    "point": Form.POINT,
    "bit": Form.BOOLEAN,
    "float": Form.FLOAT,
    "double": Form.DOUBLE,
    "json": Form.JSON,
    "timestamp": Form.ZONED,
    "vector": Form.VECTOR,
}
# The width in bits of each signed type, and of its unsigned variant.
_BITS = {"tinyint": (16, 16), "smallint": (16, 32), "mediumint": (32, 32), "int": (32, 64), "bigint": (64, 64)}


def field_of(column: Column, settings: TypeSettings, *, is_boolean: bool) -> ConnectField:
    """Return the form and the schema of a column."""
    form, size, schema = _plain(Form.NONZERO) if is_boolean else _map_column(column, settings)
    if column.parameters and column.declared == "json":
        schema = PLAIN[Form.JSON]  # A truncated document is kept as text, since it may not parse.
    # Debezium's Geometry is optional even in a NOT NULL column, and a registry would refuse to make it required.
    return ConnectField(form, size, schema | {"optional": bool(column.nullable) or form == Form.GEOMETRY})


def _map_column(column: Column, settings: TypeSettings) -> ConnectField:
    kind = column.type
    if (kind, column.length, column.scale) == ("decimal", None, 0):
        # A handler added this column of integers. Its form must not depend on the size of a batch's first value.
        kind = "bigint"
    if kind == "bigint" and column.unsigned:
        return _decimal(20, 0) if settings.unsigned_bigints == "precise" else _plain(Form.WRAPPED)
    if kind in _BITS:
        bits = _BITS[kind][bool(column.unsigned)]
        return ConnectField(Form.INTEGER, bits, typed(f"int{bits}"))
    if kind == "year":
        return ConnectField(Form.INTEGER, 32, typed("int32", "time.Year"))
    if kind == "decimal":
        if settings.decimals != "precise":
            return _plain(Form[f"DECIMAL_{settings.decimals.upper()}"])
        if column.scale is None or not 0 <= column.scale <= 65:
            return _plain(Form.VARIABLE_DECIMAL)
        return _decimal(column.length, column.scale)
    if kind == "bit" and column.length != 1:
        bits = column.length if column.length and 1 < column.length < 64 else 64
        return ConnectField(Form.BITS, bits, typed("bytes", "data.Bits", length=bits))
    if kind in ("enum", "set"):
        allowed = ",".join(label.replace(",", "\\,") for label in column.labels)
        form, name = (Form.SET, "data.EnumSet") if kind == "set" else (Form.STRING, "data.Enum")
        return ConnectField(form, 0, typed("string", name, allowed=allowed))
    if kind == "float" and "," in (column.declared or ""):
        return _plain(Form.DOUBLE)
    if kind in (*BLOBS, "binary", "varbinary"):
        return _plain(BINARY_MODES[settings.binaries])
    if kind == "date" and settings.times == "connect":
        return ConnectField(Form.DATE, 0, typed("int32", f"{CONNECT}.Date"))
    if (form_of_time := TIME_MODES[settings.times].get(kind)) is not None:
        return _plain(Form.MICROS if form_of_time == Form.MILLIS and (column.scale or 0) > 3 else form_of_time)
    return _plain(_FORMS.get(kind, Form.STRING))


def _plain(form: Form) -> ConnectField:
    return ConnectField(form, 0, PLAIN[form])


def _decimal(precision: int | None, scale: int) -> ConnectField:
    parameters = {"scale": scale} | ({"connect.decimal.precision": precision} if precision else {})
    return ConnectField(Form.DECIMAL, scale, typed("bytes", f"{CONNECT}.Decimal", **parameters))
