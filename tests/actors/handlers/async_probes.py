"""A user's async handlers and sink. They keep a connection, which works only on the loop that made it."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterable

from tailrace import Event, Events, Handler, Sink, UnavailableError, connect_async


def note(*words: object) -> None:
    with open("notes", "ab", buffering=0) as notes:
        notes.write(" ".join(map(str, words)).encode() + b"\n")


def is_first_time(name: str) -> bool:
    is_first = not os.path.exists(name)
    open(name, "w").close()
    return is_first


class Echo:
    async def connect(self) -> None:
        left, right = socket.socketpair()
        self.reader, self.left = await asyncio.open_connection(sock=left)
        _, self.right = await asyncio.open_connection(sock=right)

    async def echo(self, text: str) -> str:
        asyncio.get_running_loop().call_soon(self.right.write, f"{text}\n".encode())
        return (await self.reader.readline()).decode().strip()


class Sign(Handler, Echo):
    async def start(self) -> None:
        await self.connect()

    async def before(self, events: Events) -> Events:
        for row in events.rows():
            if row.after:
                row.after["v"] += await self.echo(f"+{type(self).__name__}")
        return events

    async def after(self, events: Events) -> AsyncIterator[Event]:
        for event in events:
            yield event
        if events.rows():
            note(await self.echo("after"), type(self).__name__)

    async def stop(self) -> None:
        note(await self.echo("stop"), type(self).__name__)


class Ordered(Sign):
    ordered = True


class HangsOnceThenRaises(Handler):
    async def before(self, events: Events) -> Events:
        if events.rows():
            if is_first_time("hung"):
                await asyncio.Event().wait()
            raise LookupError("the user's own fault")
        return events


class Plain(Handler):
    def before(self, events: Events) -> Iterable[Event]:
        return super().before(events)

    def stop(self) -> None:
        super().stop()
        note("asyncio" in sys.modules)


class PlainSink(Sink):
    def write(self, events: Events) -> None:
        note("asyncio" in sys.modules)


class Archive(Sink, Echo):
    """Has one outage, and then needs the connection from before it."""

    def __init__(self) -> None:
        self.connecting = asyncio.create_task(self.connect())

    async def open(self) -> None:
        await self.connecting
        self.kept: list[str] = []

    async def write(self, events: Events) -> None:
        self.kept += [await self.echo(row.after["v"]) for row in events.rows() if row.after]

    async def flush(self) -> None:
        async with asyncio.TaskGroup() as group:
            for value in self.kept:
                group.create_task(self.save(value))
        self.kept = []

    async def save(self, value: str) -> None:
        if is_first_time("outage"):
            raise UnavailableError("it is read-only")
        note("saved", value)

    def close(self) -> None:
        note("close", self.connecting.get_loop() is asyncio.get_running_loop())


async def consume() -> bool:
    """This is here for its types."""
    async with connect_async(name="search") as consumer:
        async for batch in consumer:
            return batch.position.rows == len(batch.rows()) and await batch.ack()
    return (await connect_async(name="search")).ended
