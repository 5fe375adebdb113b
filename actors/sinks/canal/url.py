"""A canal:// URL. No error repeats a part of it, since a password with a stray sign could be in any."""

import ipaddress
import os
import re
from contextlib import suppress
from typing import NamedTuple, Self
from urllib.parse import unquote_to_bytes

from tailrace.actors.sinks.url import split_options
from tailrace.protocol.canal.login import Account
from tailrace.protocol.canal.packets import client_id
from tailrace.protocol.errors import UsageError
from tailrace.protocol.quantities import duration
from tailrace.protocol.state.store_metadata import MOST_CLIENTS, SERVED

_URL = re.compile(
    r"canal://(?:(?P<user>[^:/]*)(?::(?P<password>[^/]*))?@)?"
    r"(?:(?P<host>[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*)|\[(?P<ipv6>[0-9a-f:.]+)\])(?::(?P<port>[0-9]{1,5}))?"
    r"(?:/(?P<destination>[\w.-]{0,200}))?",
    re.I,
)
_OPTIONS = ("clients", "idle-timeout", "password-hash", "timezone")


class CanalUrl(NamedTuple):
    host: str
    port: int
    destination: str
    account: Account | None
    clients: tuple[int, ...]
    """The ids that get a cursor before anyone can connect."""
    idle_timeout: float
    timezone: str | None

    @classmethod
    def parse(cls, url: str) -> Self:
        where, options = split_options(url)
        found = _URL.fullmatch(where)
        if not found or not 0 < (port := int(found["port"] or 11111)) < 65536:
            raise UsageError(
                "a Canal server is written as canal://[USER:PASSWORD@]HOST:PORT/DESTINATION, such as "
                "canal://127.0.0.1:11111/example. In a password, write / as %2F, ? as %3F and % as %25."
            )
        if options.keys() - _OPTIONS:
            raise UsageError(f"canal:// takes only the options {', '.join(_OPTIONS)}.")
        host = found["ipv6"] or ("127.0.0.1" if found["host"].lower() == "localhost" else found["host"])
        account = _account(found["user"] or "", found["password"] or "", options.get("password-hash"))
        if not account and not _is_loopback(host):
            raise UsageError(
                "a Canal server that listens beyond loopback needs a user and a password.\n"
                "Write canal://USER:PASSWORD@HOST:PORT/DESTINATION, or listen on 127.0.0.1."
            )
        clients, idle = _clients(options.get("clients")), _seconds(options.get("idle-timeout", "1h"))
        return cls(host, port, found["destination"] or "example", account, clients, idle, options.get("timezone"))

    @property
    def cursor(self) -> str:
        """It has no address, so that clients keep their places when the server moves."""
        return SERVED + self.destination

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _account(user: str, password: str, digest: str | None) -> Account | None:
    if not user and not password and digest is None:
        return None
    if not user or bool(password) == (digest is not None):
        raise UsageError("a Canal server's login is a user, and either a password or the option password-hash.")
    name, secret = (unquote_to_bytes(os.fsencode(each)) for each in (user, password))
    if digest is None:
        return Account.of(name, secret)
    if not re.fullmatch(r"[0-9a-fA-F]{40}", digest):
        raise UsageError("password-hash takes 40 hex digits, as Canal's canal.passwd does.")
    return Account(name, bytes.fromhex(digest))


def _clients(given: str | None) -> tuple[int, ...]:
    ids = {client_id(each.strip()) for each in given.split(",")} if given is not None else set()
    if None in ids or len(ids) > MOST_CLIENTS:
        raise UsageError(f"clients takes up to {MOST_CLIENTS} ids from -32768 to 32767, as in clients=1001,1002.")
    return tuple(sorted(each for each in ids if each is not None))


def _seconds(given: str) -> float:
    with suppress(ValueError):
        if 1 <= (seconds := duration(given)) <= 7 * 86400:
            return seconds
    raise UsageError("idle-timeout takes a length of time from 1s to 7d, such as 10m.")
