"""Tables whose primary keys have every type, with the values that JSON writers spell in different ways."""

TEXTS = [
    "plain",
    "a😀b\U0010ffff",
    "\x00\x01\x0b\x1a\x1f",
    "\b\t\n\f\r",
    "\x7f\x80\u2028\u2029\uffff",
    'é注"/<\\u001f\\',
]
KEYS = {
    "VARCHAR(20) COLLATE utf8mb4_bin": TEXTS,
    "VARCHAR(20) COLLATE utf8mb4_bin DEFAULT '\x1f'": ["a"],
    "CHAR(4) CHARSET latin1": ["é\x1b"],
    "ENUM('a','é\x1e')": ["a", "é\x1e"],
    "SET('a','b','é\x1e')": ["", "a,b", "é\x1e"],
    # Java before 19 gives some numbers more digits than they need. These are not among them.
    "DOUBLE": [0, 1, -1.5, 0.001, 0.00099, 1e-5, 9999999, 1e7, -12345678.9, 1e16, 1.5e300, 5e-324],
    "DOUBLE DEFAULT 1e10": [1],
    "FLOAT": [0, 0.1, 0.0001, 1e7, -1.5e8, 1e-45],
    "FLOAT(12,4)": [0.5, 0.0001, 2e7],
    "DECIMAL(30,10)": [
        "0",
        "0.0000000001",
        "0.000001",
        "-0.00000012",
        "1.5",
        "-0.00000099",
        "-128",
        "12345678901234567890.5",
    ],
    "DECIMAL(10,0)": ["0", "1000", "-129"],
    "TINYINT(1)": [0, 1, -128],
    "INT UNSIGNED": [2**32 - 1],
    "BIGINT": [-(2**63)],
    "BIGINT UNSIGNED": [1, 2**64 - 1],
    "BIT(1)": [0, 1],
    "BIT(12)": [0, 2049],
    "YEAR": [1999],
    "BINARY(4)": [b"\xfb\xff\xfe\x01", b"a"],
    "VARBINARY(100)": [b"", b"\xff" * 100],
    "DATE": ["1969-12-31", "2026-03-01"],
    "TIME(3)": ["09:30:00", "09:30:00.12"],
    "DATETIME": ["2026-03-01 09:30:00"],
    "DATETIME(6)": ["2026-03-01 09:30:00.12"],
    "TIMESTAMP(3) DEFAULT CURRENT_TIMESTAMP(3)": ["2026-03-01 09:30:00", "2026-03-01 09:30:00.12"],
}
ODD_TABLE, ODD_COLUMN = 'Té "注\x1f', 'İK"\\\x1e\x7f\u2028É'


def write_keys(db, without=()):
    """One row a statement. `without` is how the types to leave out begin."""
    for number, (column, values) in enumerate(KEYS.items()):
        if column.startswith(without):
            continue
        db.sql(f"CREATE TABLE k{number} (k {column} PRIMARY KEY) CHARSET utf8mb4")
        db.sql(*((f"INSERT INTO k{number} VALUES (%s)", [value]) for value in values))
    db.sql("CREATE TABLE keyless (a INT)", "INSERT INTO keyless VALUES (1)")
    write_pairs(db, "pairs", "B")


def write_pairs(db, table=ODD_TABLE, column=ODD_COLUMN):
    """A key of two columns that is changed and deleted."""
    db.sql(
        f"CREATE TABLE `{table}` (a INT, `{column}` VARCHAR(9), PRIMARY KEY (`{column}`, a)) CHARSET utf8mb4",
        f"INSERT INTO `{table}` VALUES (1, '😀')",
        f"INSERT INTO `{table}` VALUES (2, 'b')",
        f"UPDATE `{table}` SET a = 3 WHERE a = 1",
        f"DELETE FROM `{table}` WHERE a = 2",
    )
