"""This module parses a QUERY_EVENT's status variables, which are the session's settings for the statement."""

from typing import NamedTuple, Self

Q_FLAGS2 = 0
Q_SQL_MODE = 1
Q_CHARSET = 4
Q_UPDATED_DB_NAMES = 12
Q_EXPLICIT_DEFAULTS_FOR_TIMESTAMP = 16
Q_GTID_FLAGS3 = 130
Q_CHARACTER_SET_COLLATIONS = 131

FL_START_ALTER_E1 = 0x02
FL_COMMIT_ALTER_E1 = 0x04
FL_ROLLBACK_ALTER_E1 = 0x08

# These are the sizes of the numeric variables. Codes 12 to 20 are MySQL's, and those from 128 are MariaDB's.
_SIZES = {
    Q_FLAGS2: 4,
    Q_SQL_MODE: 8,
    3: 4,  # Q_AUTO_INCREMENT
    Q_CHARSET: 6,
    7: 2,  # Q_LC_TIME_NAMES
    8: 2,  # Q_CHARSET_DATABASE
    9: 8,  # Q_TABLE_MAP_FOR_UPDATE
    10: 4,  # Q_MASTER_DATA_WRITTEN
    13: 3,  # Q_MICROSECONDS
    Q_EXPLICIT_DEFAULTS_FOR_TIMESTAMP: 1,
    17: 8,  # Q_DDL_LOGGED_WITH_XID
    18: 2,  # Q_DEFAULT_COLLATION_FOR_UTF8MB4
    19: 1,  # Q_SQL_REQUIRE_PRIMARY_KEY
    20: 1,  # Q_DEFAULT_TABLE_ENCRYPTION
    128: 3,  # Q_HRNOW
    129: 8,  # Q_XID
    Q_GTID_FLAGS3: 1,
}
# Q_TIME_ZONE, Q_CATALOG_NZ and Q_INVOKER hold this many length-prefixed strings.
_STRING_COUNTS = {5: 1, 6: 1, 11: 2}
_OVER_MAX_DBS = 254


class StatusVariables(NamedTuple):
    """The numeric variables by their codes, and Q_UPDATED_DB_NAMES if the event has it.

    `unknown_code` is the code at which parsing stopped. A variable does not state its size, so it hides all later ones.
    """

    numbers: dict[int, int]
    databases: list[str] | None
    unknown_code: int | None

    @classmethod
    def parse(cls, status: bytes) -> Self:
        """Parse the status block as far as its codes are known."""
        numbers: dict[int, int] = {}
        databases = None
        at = 0
        while at + 1 < len(status):
            code, at = status[at], at + 1
            if code in _SIZES:
                numbers[code] = int.from_bytes(status[at : at + _SIZES[code]], "little")
                at += _SIZES[code]
                if code == Q_GTID_FLAGS3 and numbers[code] & (FL_COMMIT_ALTER_E1 | FL_ROLLBACK_ALTER_E1):
                    at += 8  # The sequence number of the START ALTER that this one ends.
            elif code in _STRING_COUNTS:
                for _ in range(_STRING_COUNTS[code]):
                    at += 1 + int.from_bytes(status[at : at + 1], "little")
            elif code == Q_CHARACTER_SET_COLLATIONS:
                # Each entry gives a character set another of its own collations. Definitions hold no collations.
                at += 1 + 4 * status[at]
            elif code == Q_UPDATED_DB_NAMES:
                count = 0 if status[at] == _OVER_MAX_DBS else status[at]
                names = status[at + 1 :].split(b"\0")[:count]
                at += 1 + sum(len(name) + 1 for name in names)
                databases = [name.decode("utf-8", "replace") for name in names if name]
            else:
                return cls(numbers, databases, code)
        return cls(numbers, databases, None)
