"""This module parses the address at which a cluster listens for workers."""

import socket

from tailrace.protocol.urls import HostPort


def parse(value: object) -> str:
    """Parse `--listen` or `--join` into `tcp://HOST:PORT`. The host `*` means every interface."""
    text = str(value).strip().removeprefix("tcp://")
    try:
        if text.startswith("*:"):
            return f"tcp://*:{HostPort.parse(f'localhost{text[1:]}').port}"
        return f"tcp://{HostPort.parse(text)}"
    except ValueError:
        raise ValueError("takes tcp://HOST:PORT, with a port from 1 to 65535") from None


def resolve(address: str) -> str:
    """Replace a host name with its IP address, since ZeroMQ cannot bind to a name."""
    host, _, port = address.removeprefix("tcp://").rpartition(":")
    return address if host[0] in "[*" else f"tcp://{socket.gethostbyname(host)}:{port}"
