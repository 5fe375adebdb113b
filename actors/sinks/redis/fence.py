"""Whether this writer may go on in Redis, and from where, given what Redis and the store each say."""

import os
import re
import shlex
from typing import NamedTuple

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import ResumeState
from tailrace.protocol.errors import TailraceError


class RedisCheckpoint(NamedTuple):
    """The last batch that Redis has."""

    seq: int
    time: int = 0
    """When the store took that batch. A restored store gives the same number to another batch, but not this time."""

    @property
    def mark(self) -> bytes:
        return b"%d %d" % self


class RedisFence:
    """The cursor's key holds `STREAM SEQ TIME WRITER`. Each write checks it, so the last to open fences the rest.

    The first release stored no writer there, and no time in a mark.
    """

    def __init__(self, name: str, key: str, folder: StateFolder) -> None:
        self._name = name
        self._key = key
        self._flag = folder.flag
        self._writer = os.urandom(16).hex().encode()
        self.is_made = False

    def value(self, stream: str, cursor: RedisCheckpoint) -> bytes:
        return b"%b %b %b" % (stream.encode(), cursor.mark, self._writer)

    def start(self, value: bytes, place: ResumeState) -> RedisCheckpoint:
        """Where Redis stands, given the key's value. If that is after `place`, the caller must compare that batch."""
        found = re.fullmatch(rb"%b ([0-9]+) ([0-9]+)(?: (\w+))?" % place.stream.encode(), value)
        if value and not found:
            raise self.foreign()
        cursor = RedisCheckpoint(int(found[1]), int(found[2])) if found else RedisCheckpoint(-1)
        confirmed = tuple(map(int, (place.mark or b"").split()))
        if confirmed and cursor.seq < confirmed[0]:
            raise self._forgotten()
        if self.is_made and found and found[3] != self._writer:
            raise TailraceError(
                f"another run has begun to write to {self._name}, so this one is fenced and has stopped.\n"
                "Keep to one run. For a second stream, use a new state folder and another ?name=."
            )
        if cursor.seq > place.end or (cursor.seq <= place.seq and cursor[: len(confirmed)] != confirmed):
            raise self.diverged()
        return cursor if confirmed or cursor.seq > place.seq else RedisCheckpoint(place.seq)

    def foreign(self) -> TailraceError:
        return TailraceError(
            f"{self._name} is written by another stream, so it is left as it is.\n"
            "If an earlier run did that, name that run's folder with --state. Otherwise choose another ?name=, "
            f"or, to add to the same streams, delete the key {self._key}."
        )

    def diverged(self) -> TailraceError:
        return TailraceError(
            f"{self._name} has changes that this state folder did not give it: the folder is a copy, or was restored.\n"
            "Use the folder that wrote to it last. Or go on from this folder, which adds those changes a second time: "
            f"delete the key {self._key} in Redis, and run:\n  {self._restart()}"
        )

    def _forgotten(self) -> TailraceError:
        return TailraceError(
            f"{self._name} no longer has all that it confirmed: it was restarted without its latest data, "
            "emptied or replaced.\nRestore it. Or go on without those changes, and copy the tables again:\n"
            f"  {self._restart()}\n  tailrace snapshot{self._flag} '*.*'"
        )

    def _restart(self) -> str:
        return f"tailrace cursors add{self._flag} {shlex.quote(self._name)}"
