"""The conformance suite on the server for Canal's clients, with a client that reconnects whenever it can."""

import socket
import threading
from contextlib import suppress

import pytest

from tailrace.protocol.canal.protobuf import blob, number, text
from tailrace.testing import MessageDestinationSuite
from tests.conformance.support import OnSharedSource
from tests.support import ports

LOGIN, SUBSCRIBE, GET, ACK = 2, 4, 6, 8
WHO = text(1, "example") + text(2, "1001")
OPS = {1: "insert", 2: "update", 3: "delete"}


def fields(data, wanted):
    """The values of one field of a protobuf message."""
    rest = iter(data)

    def varint(byte):
        return byte if byte < 0x80 else byte & 0x7F | varint(next(rest)) << 7

    for byte in rest:
        field, kind = divmod(varint(byte), 8)
        value = varint(next(rest))
        value = bytes(next(rest) for _ in range(value)) if kind == 2 else value
        if field == wanted:
            yield value


def image(row, field):
    columns = {next(fields(each, 3)).decode(): each for each in fields(row, field)}
    values = {name: None if any(fields(each, 6)) else next(fields(each, 8)).decode() for name, each in columns.items()}
    return values and values | {"id": int(values["id"])}


@pytest.mark.slow
class TestCanal(OnSharedSource, MessageDestinationSuite):
    remote = False
    kill_steps = ("before ack", "after ack")  # Clients fetch for themselves, so nothing is written or flushed.
    _second_writer_codes = ("canal.cannot_listen",)

    def create(self):
        self.port, self.received, self.ended = ports.reserve(), [], threading.Event()
        client = threading.Thread(target=self.consume)
        client.start()
        self.stack.callback(client.join)
        self.stack.callback(self.ended.set)
        return f"canal://127.0.0.1:{self.port}/example"

    def events(self):
        """Canal's protocol gives a snapshot's rows as inserts."""
        in_snapshot = [{"id": 1, "status": "new"}, {"id": 2, "status": None}]
        return [e | {"op": "read"} if e["op"] == "insert" and e["after"] in in_snapshot else e for e in self.received]

    def consume(self):
        while not self.ended.wait(0.05):
            with suppress(OSError, EOFError), socket.create_connection(("127.0.0.1", self.port), 60) as connection:
                self.session(connection, connection.makefile("rb"))

    def session(self, connection, replies):
        def send(kind, body):
            packet = number(3, kind) + blob(5, body)
            connection.sendall(len(packet).to_bytes(4) + packet)

        def receive():
            packet = replies.read(size := int.from_bytes(replies.read(4)))
            if not size or len(packet) < size:
                raise EOFError
            return next(fields(packet, 3)), next(fields(packet, 5), b"")

        receive()
        for request in ((LOGIN, b""), (SUBSCRIBE, WHO)):
            send(*request)
            receive()
        while not self.ended.is_set():
            send(GET, WHO + number(3, 1000) + number(4, 50) + number(5, 2))
            kind, body = receive()
            if kind != 7:
                return
            entries = list(fields(body, 2))
            for change in (next(fields(entry, 3)) for entry in entries if next(fields(entry, 2)) == 2):
                for row in fields(change, 12):
                    op = OPS[next(fields(change, 2))]
                    self.received.append({"op": op, "before": image(row, 1), "after": image(row, 2)})
            if entries:
                send(ACK, WHO + number(3, next(fields(body, 1))))
