"""Finds a schema's id in its subject, and registers the schema only if the subject lacks it."""

import json
import logging
from contextlib import suppress
from typing import Any

from tailrace.actors.sinks.schema_registry.connection import RegistryConnection, RegistryReply
from tailrace.actors.sinks.schema_registry.differences import differences, names_differ
from tailrace.actors.sinks.schema_registry.settings import RegistrySettings
from tailrace.protocol.errors import TailraceError

logger = logging.getLogger(__name__)

_MAX_VERSIONS_COMPARED = 100
_MAX_DIFFERENCES_SHOWN = 10
_READ_ONLY_MODE = 42205


class SchemaRefusedError(TailraceError):
    """The subject lacks a schema, and did not get it. The message is a clause, for the caller to complete."""

    has_other_record = False
    """The subject's latest version is a record of another name."""


class Subjects:
    """The subjects of one registry."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._registers = settings.registers
        self._connection = RegistryConnection(settings)

    def check(self) -> None:
        """Raise unless a registry answers and knows the login. A login need not be allowed to list subjects."""
        reply = self._connection.request("subjects", query="?subjectPrefix=_tailrace")
        if not (reply.status == 403 or (reply.status == 200 and isinstance(reply.body, list))):
            raise self._connection.failure(reply, "list its subjects")

    def id_of(self, subject: str, schema: str) -> int:
        """Return the id of the schema in this subject."""
        connection = self._connection
        found = connection.request("subjects", subject, schema=schema)
        # A login may be allowed to register a schema, and not to read one.
        if not (found.is_not_found or (found.status == 403 and self._registers)):
            return self._id_in(found, f"look up a schema in the subject {subject}")
        parsed, latest = json.loads(schema), None
        # Some registries compare the text, which differs by its spacing and by the order of its properties.
        for number in self._versions(subject):
            version = connection.request("subjects", subject, "versions", str(number))
            if (other := _schema_in(version)) == parsed:
                return self._id_in(version, f"read the subject {subject}")
            latest = latest or (other and (number, other))
        reason = "auto.register.schemas is false"
        if self._registers:
            reply = connection.request("subjects", subject, "versions", schema=schema)
            if reply.status == 409:
                message = f"is incompatible with the subject {subject} in {connection.name}."
                refusal = SchemaRefusedError(message + _comparison(latest, parsed), code="registry.incompatible")
                refusal.has_other_record = bool(latest and names_differ(latest[1], parsed))
                raise refusal
            if reply.status in (401, 403) and found.is_not_found:
                reason = "this login may not register it"
            elif reply.field("error_code") == _READ_ONLY_MODE:
                reason = "the registry is in a mode that does not allow new schemas"
            else:
                return self._id_in(reply, f"register a schema in the subject {subject}")
        logger.warning("The subject %s lacks this schema: %s", subject, schema)
        message = f"is not in the subject {subject} of {connection.name}, and {reason}."
        raise SchemaRefusedError(message + _comparison(latest, parsed), code="registry.not_registered")

    def _versions(self, subject: str) -> list[int]:
        """Return the numbers of the subject's latest versions, newest first."""
        reply = self._connection.request("subjects", subject, "versions")
        numbers = reply.body if reply.status == 200 and isinstance(reply.body, list) else []
        return sorted((each for each in numbers if isinstance(each, int)), reverse=True)[:_MAX_VERSIONS_COMPARED]

    def _id_in(self, reply: RegistryReply, action: str) -> int:
        id = reply.field("id")
        if reply.status != 200 or type(id) is not int or not 0 <= id < 2**31:
            raise self._connection.failure(reply, action)
        return id


def _schema_in(version: RegistryReply) -> Any:
    """Return None unless the version has an Avro schema."""
    with suppress(ValueError, TypeError, RecursionError):
        if version.field("schemaType") in (None, "AVRO"):
            return json.loads(version.field("schema"))
    return None


def _comparison(latest: tuple[int, Any] | None, schema: Any) -> str:
    if not latest:
        return ""
    try:
        clauses = differences(latest[1], schema)
    except (TypeError, KeyError, RecursionError):  # A registry may keep a schema that is not valid.
        return ""
    if not clauses:
        return f"\nVersion {latest[0]} has the same fields and types, but other defaults, names or properties."
    if (more := len(clauses) - _MAX_DIFFERENCES_SHOWN) > 0:
        clauses[-more:] = [f"and {more} more"]
    return f"\nCompared with version {latest[0]}: {'; '.join(clauses)}."
