"""Parses the transaction control statements in a binlog: BEGIN, COMMIT, ROLLBACK, SAVEPOINT and XA."""

import re
import unicodedata

from tailrace.protocol.schema.dialect import Dialect

_CONTROL = re.compile(rb"(BEGIN|COMMIT|ROLLBACK)\Z|(SAVEPOINT|ROLLBACK TO|XA (?:START|END|COMMIT|ROLLBACK)) (.+)", re.S)


def parse_control(sql: bytes) -> tuple[bytes | None, bytes]:
    """Return the verb, or None, and its argument. The server always writes these statements in one spelling."""
    control = _CONTROL.match(sql)
    return (control[1] or control[2], control[3] or b"") if control else (None, b"")


def savepoint_name(spelled: bytes, dialect: Dialect) -> str:
    """Return a savepoint's name, normalized so that the names which the server considers equal are equal.

    The server quotes the name as the session's settings say, and compares it by utf8_general_ci.
    From 11.5, MariaDB compares it by utf8mb3_general1400_as_ci, in which accents count.
    """
    name = spelled.decode("utf-8", "replace")
    if name[0] in '`"':
        name = name[1:-1].replace(name[0] * 2, name[0])
    return "".join(map(_upper if dialect.mariadb and dialect.version >= (11, 5, 0) else _general_ci_weight, name))


def _upper(letter: str) -> str:
    """Apply Unicode's simple case mapping, in which no letter becomes two."""
    return next(each for each in (letter.upper(), letter.title(), letter) if len(each) == 1)


def _general_ci_weight(letter: str) -> str:
    """Remove case and accents from a Latin, Greek or Cyrillic letter. Short I is a letter of its own."""
    if (letter < "\u0500" or "\u1e00" <= letter < "\u2000") and letter not in "\u0419\u0439":
        letter = unicodedata.normalize("NFD", letter)[0]
    return letter.upper()[0]
