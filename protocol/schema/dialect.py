"""This module identifies the kind and version of the server that ran a statement."""

import re
from typing import NamedTuple, Self

from tailrace.protocol.errors import MalformedError

# MariaDB before 11 puts `5.5.5-` in front of its version in the handshake, for old replicas.
_VERSION = re.compile(r"(?:5\.5\.5-(?=\d+\.))?(\d{1,3})\.(\d{1,3})\.(\d{1,3})")


def lower(name: str) -> str:
    """Lower the case letter by letter, as the server does: there is no final sigma, and no letter becomes two."""
    return name.lower() if name.isascii() else "".join(letter.lower()[0] for letter in name)


class Dialect(NamedTuple):
    """A server's kind and version, and how it treats the case of table names."""

    mariadb: bool
    version: tuple[int, int, int]
    lower_case_table_names: int = 0

    @classmethod
    def of(cls, version_string: str, lower_case_table_names: int = 0) -> Self:
        """Parse the version in `@@version`, in the handshake, or in a FORMAT_DESCRIPTION_EVENT."""
        found = _VERSION.match(version_string)
        if not found:
            raise MalformedError(f"{version_string[:60]!r} is not a MySQL or MariaDB version.")
        major, minor, patch = map(int, found.groups())
        return cls("maria" in version_string.lower(), (major, minor, patch), lower_case_table_names)

    @property
    def label(self) -> str:
        """The server's name and version, as in `MariaDB 11.8.9`."""
        return f"{'MariaDB' if self.mariadb else 'MySQL'} {'.'.join(map(str, self.version))}"

    @property
    def version_id(self) -> int:
        """The number that version comments are compared with."""
        major, minor, patch = self.version
        return major * 10000 + minor * 100 + patch

    @property
    def is_mysql57(self) -> bool:
        """Whether this is MySQL before 8."""
        return not self.mariadb and self.version < (8,)

    @property
    def has_data_dictionary(self) -> bool:
        """MySQL 8 keeps foreign keys in its data dictionary. Other servers leave them to InnoDB."""
        return not self.mariadb and self.version >= (8,)

    @property
    def logs_vectors_as_varbinary(self) -> bool:
        """MariaDB has VECTOR from 11.7, and logs it as VARBINARY because it has no type code of its own."""
        return self.mariadb and self.version >= (11, 7, 0)

    @property
    def may_omit_generated_columns(self) -> bool:
        """MariaDB 11.8.9 omits them from updates, deletes and some inserts. 10.11.19 logs them in every image."""
        return self.mariadb and self.version >= (11, 0, 0)

    def stored(self, name: str) -> str:
        """Return a database's or table's name as the server stores and logs it."""
        return lower(name) if self.lower_case_table_names == 1 else name

    def folded(self, name: str) -> str:
        """Return a case-folded name. Two of them are equal exactly when they mean the same database or table."""
        return lower(name) if self.lower_case_table_names else name

    def folded_name(self, name: tuple[str, str]) -> tuple[str, str]:
        """Return the case-folded names of a database and of a table in it."""
        return self.folded(name[0]), self.folded(name[1])
