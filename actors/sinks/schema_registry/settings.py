"""The checked options of the schema registry. No error quotes a value, because a URL may contain a password."""

import re
from base64 import b64encode
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from tailrace.actors.sinks.options import TLS_OPTIONS, invalid_option, secret_of
from tailrace.actors.sinks.tls import tls_context
from tailrace.actors.sinks.url import ESCAPES, DestinationUrl
from tailrace.protocol.errors import UsageError
from tailrace.protocol.formats import SchemaRequest, flag
from tailrace.protocol.urls import HostPort

PREFIX = "schema.registry."
URL = f"{PREFIX}url"
USER_INFO = f"{PREFIX}basic.auth.user.info"
TOKEN = f"{PREFIX}bearer.auth.token"

_SUBJECTS = {
    "TopicNameStrategy": "{topic}-{part}",
    "RecordNameStrategy": "{record}",
    "TopicRecordNameStrategy": "{topic}-{record}",
}
_STRATEGY_PACKAGE = "io.confluent.kafka.serializers.subject."


class RegistryNode(NamedTuple):
    """One of the registry's URLs. Its text has no secret."""

    scheme: str
    address: HostPort
    path: str
    """What precedes the API's own paths. It does not end in a slash."""
    login: bytes
    """The URL's `USER:PASSWORD`, if it has one."""

    def __repr__(self) -> str:
        return f"{self.scheme}://{self.address}{self.path}"


class RegistrySettings:
    """Where the registry is, how to log in, and how subjects are named."""

    def __init__(self, options: Mapping[str, str]) -> None:
        if not options.get(URL):
            raise invalid_option(URL, "is required for Avro", f"Add {URL}=http://HOST:8081.")
        # A comma that is not followed by a scheme may be part of a password.
        self.nodes = [_node(url.strip()) for url in re.split(r",(?=\s*https?://)", options[URL], flags=re.I)]
        self.registers = flag(options, "auto.register.schemas", True)
        self._subjects = {part: _subject_template(options, part) for part in ("key", "value")}
        self._options = options
        ways = [key for key in (USER_INFO, TOKEN) if options.keys() & {key, f"{key}-file"}]
        ways += [f"a user in {URL}"] * any(node.login for node in self.nodes)
        if len(ways) > 1:
            raise invalid_option(ways[0], f"is given together with {ways[1]}", "Remove one of them.")
        self.authorization(self.nodes[0])
        uses_tls = any(node.scheme == "https" for node in self.nodes)
        if not uses_tls and (unused := options.keys() & {PREFIX + key for key in TLS_OPTIONS}):
            raise invalid_option(min(unused), "has no effect with http://", "Write https://, or remove the option.")
        self.tls = tls_context(options, PREFIX) if uses_tls else None

    def authorization(self, node: RegistryNode) -> str | None:
        """Return the value of the Authorization header. A secret's file is read each time, because tokens expire."""
        if token := secret_of(self._options, TOKEN):
            if not re.fullmatch(rb"[!-~]+", token):
                raise invalid_option(TOKEN, "takes printable ASCII without spaces")
            return f"Bearer {token.decode()}"
        login = secret_of(self._options, USER_INFO) or node.login
        if login and b":" not in login:
            raise invalid_option(USER_INFO, "takes USER:PASSWORD")
        return f"Basic {b64encode(login).decode()}" if login else None

    def subject(self, request: SchemaRequest, topic: str) -> str:
        """Return the subject of a schema, whose messages go to `topic`."""
        part = "key" if request.is_key else "value"
        return self._subjects[part].format(topic=topic, part=part, record=request.record_name)

    def subject_has_topic(self, request: SchemaRequest) -> bool:
        """Return whether another topic would give this schema another subject."""
        return "{topic}" in self._subjects["key" if request.is_key else "value"]


def _node(url: str) -> RegistryNode:
    hint = f"Write it as https://[USER:PASSWORD@]HOST[:PORT][/PATH], with commas between several. {ESCAPES}"
    try:
        parts = DestinationUrl.parse(url, "", raw_password=True, plain_path=True)
        parts.require_printable()
        address = parts.address(443 if parts.scheme == "https" else 80)
    except UsageError:
        raise invalid_option(URL, "is not a valid URL", hint) from None
    if parts.scheme not in ("http", "https") or parts.query or re.search(r"[,#]", parts.path):
        raise invalid_option(URL, "is not a valid URL", hint)
    login = unquote_to_bytes(f"{parts.user}:{parts.password}") if parts.user or parts.password else b""
    return RegistryNode(parts.scheme, address, quote(parts.path.rstrip("/"), safe="/%:"), login)


def _subject_template(options: Mapping[str, str], part: str) -> str:
    key = f"{part}.subject.name.strategy"
    if template := _SUBJECTS.get(options.get(key, "TopicNameStrategy").removeprefix(_STRATEGY_PACKAGE)):
        return template
    raise invalid_option(key, f"takes {' or '.join(_SUBJECTS)}")
