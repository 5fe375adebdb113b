"""This module describes the session in which a statement ran, as far as that changes the statement's meaning."""

from typing import NamedTuple

from tailrace.protocol.schema.dialect import Dialect

# These are bits of sql_mode. MySQL 8 dropped ORACLE, MSSQL and MAXDB, and leaves them unset.
MODE_REAL_AS_FLOAT = 1 << 0
MODE_ANSI_QUOTES = 1 << 2
MODE_NO_BACKSLASH_ESCAPES = 1 << 20
MODE_ORACLE = 1 << 9
MODE_MSSQL = 1 << 10
MODE_MAXDB = 1 << 12
MODE_EMPTY_STRING_IS_NULL = 1 << 32  # In MySQL, this bit has another meaning.

Name = tuple[str, str]  # A database, and a table in it.


class UnsupportedDdlError(Exception):
    """A statement's effect is not certain. This is always caught, and its text says why a table is unknown."""


class DdlContext(NamedTuple):
    """The session's settings. `server_charset` is empty if it is not known."""

    dialect: Dialect
    db: str | None
    sql_mode: int
    client_charset: str
    server_charset: str
    explicit_defaults_for_timestamp: bool | None = None  # None means this version's default.
    connection_charset: str | None = None  # None means the client's character set.

    @property
    def oracle(self) -> bool:
        """Whether MariaDB's sql_mode=ORACLE applies."""
        return self.dialect.mariadb and bool(self.sql_mode & MODE_ORACLE)

    @property
    def timestamps_are_nullable(self) -> bool:
        """Whether a TIMESTAMP column allows NULL unless it says otherwise."""
        if self.explicit_defaults_for_timestamp is not None:
            return self.explicit_defaults_for_timestamp
        return self.dialect.version >= ((10, 10, 0) if self.dialect.mariadb else (8, 0, 2))
