"""The URL of a Canal server."""

import os
import re
from contextlib import suppress
from typing import NamedTuple, Self
from urllib.parse import unquote_to_bytes

from tailrace.actors.sinks.options import invalid_option, option, reject_unknown
from tailrace.actors.sinks.url import ESCAPES, DestinationUrl
from tailrace.protocol.canal.login import Account
from tailrace.protocol.canal.packets import client_id
from tailrace.protocol.errors import UsageError
from tailrace.protocol.quantities import duration
from tailrace.protocol.state.store_metadata import MAX_CLIENTS
from tailrace.protocol.urls import HostPort

_FORM = "canal://[USER:PASSWORD@]HOST:PORT/DESTINATION, such as canal://127.0.0.1:11111/example"
_OPTIONS = ("clients", "idle-timeout", "password-hash", "timezone")


class CanalUrl(NamedTuple):
    """A parsed canal:// URL."""

    address: HostPort
    destination: str
    account: Account | None
    clients: tuple[int, ...]
    """The client ids that get a cursor before anyone can connect."""
    idle_timeout: float
    timezone: str | None

    @classmethod
    def parse(cls, url: str) -> Self:
        """Parse and check the URL and its options."""
        parts = DestinationUrl.parse(url, _FORM)
        options, address, destination = parts.options(), parts.address(11111).for_listening(), parts.path[1:]
        if not re.fullmatch(r"[\w.-]{0,200}", destination):
            raise parts.invalid("has an invalid destination name", ESCAPES)
        reject_unknown(options, _OPTIONS, "a Canal server", quote=False)
        account = _account(parts, options.get("password-hash"))
        if not account and not address.is_loopback:
            message = "a Canal server that listens beyond loopback needs a user and a password."
            hint = "Listen on 127.0.0.1, or write canal://USER:PASSWORD@HOST:PORT/DESTINATION."
            raise UsageError(message, code="canal.login_required", hint=hint)
        clients, timeout = option(options, "clients", _client_ids), option(options, "idle-timeout", _idle_timeout)
        return cls(address, destination or "example", account, clients or (), timeout or 3600, options.get("timezone"))

    @property
    def cursor(self) -> str:
        """The cursor's name has no address, so that clients keep their cursors when the server moves."""
        return f"canal:{self.destination}"

    def client_cursor(self, client: int) -> str:
        """Return the name of a client's cursor."""
        return f"{self.cursor}/{client}"


def _account(url: DestinationUrl, digest: str | None) -> Account | None:
    if not url.user and not url.password and digest is None:
        return None
    if not url.user or bool(url.password) == (digest is not None):
        raise url.invalid("has an invalid login", "Give a user, and either a password or the option password-hash.")
    user, password = (unquote_to_bytes(os.fsencode(each)) for each in (url.user, url.password))
    if digest is None:
        return Account.of(user, password)
    if not re.fullmatch(r"[0-9a-fA-F]{40}", digest):
        raise invalid_option("password-hash", "takes 40 hex digits, as Canal's canal.passwd does")
    return Account(user, bytes.fromhex(digest))


def _client_ids(text: str) -> tuple[int, ...]:
    ids = {client_id(each.strip()) for each in text.split(",")}
    if None in ids or len(ids) > MAX_CLIENTS:
        raise ValueError(f"takes up to {MAX_CLIENTS} ids from -32768 to 32767, as in clients=1001,1002")
    return tuple(sorted(each for each in ids if each is not None))


def _idle_timeout(text: str) -> float:
    with suppress(ValueError):
        if 1 <= (seconds := duration(text)) <= 7 * 86400:
            return seconds
    raise ValueError("takes a length of time from 1s to 7d, such as 10m")
