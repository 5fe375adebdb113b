"""Whether this writer may go on in Kafka, and from where, given what Kafka and the store each say."""

import os
import shlex

from tailrace.actors.runtime.folders import StateFolder
from tailrace.actors.sinks.base import ResumeState
from tailrace.actors.sinks.kafka.checkpoint import KafkaCheckpoint
from tailrace.actors.sinks.kafka.settings import KafkaSettings
from tailrace.protocol.errors import TailraceError


class KafkaFence:
    """Kafka fences all but the last writer to open. This keeps a fenced one from opening again and fencing back."""

    def __init__(self, settings: KafkaSettings, folder: StateFolder) -> None:
        self._address = settings.address
        self._takeover = settings.takeover
        self._flag = folder.flag
        self._writer = os.urandom(16).hex()
        self.is_made = False

    def start(self, found: KafkaCheckpoint | None, place: ResumeState) -> KafkaCheckpoint:
        self.refuse_successor(found)
        if found and found.stream == place.stream:
            if found.batch > place.end or (found.batch == place.seq and place.mark not in (None, found.mark)):
                raise self.diverged()
            if found.batch >= place.seq:
                return found._replace(writer=self._writer)
            if place.mark is not None:
                raise self._changed("has lost changes that were delivered to it")
        elif place.mark is not None:
            raise self._changed("was taken over by another stream" if found else "has lost its cursor")
        else:
            self.refuse_foreign(found)
        return KafkaCheckpoint(place.stream, self._writer, place.seq)

    def refuse_successor(self, found: KafkaCheckpoint | None) -> None:
        if self.is_made and found and found.writer != self._writer:
            raise TailraceError(
                f"another run has begun to write to {self._address}, so this one is fenced and has stopped.\n"
                "Give each run a name of its own, as in kafka://host:9092/NAME."
            )

    def refuse_foreign(self, found: KafkaCheckpoint | None) -> None:
        if found and found.digest is not None and not self._takeover:
            raise TailraceError(
                f"{self._address} holds another stream, which stands at {found.position!r}, so it is left as it is.\n"
                "If an earlier run wrote it, name that run's folder with --state. For a second stream, end the URL's "
                "path with another name. To add this stream to the same topics, add takeover=true to the URL."
            )

    def diverged(self) -> TailraceError:
        return TailraceError(
            f"{self._address} has changes that this state folder did not give it: the folder is a copy, or was "
            f"restored.\nUse the folder that wrote to it last. Or: {self._anew()}"
        )

    def _changed(self, how: str) -> TailraceError:
        return TailraceError(
            f"{self._address} {how}, so nothing more is written to it.\nTo go on from here all the same, run: "
            f"tailrace cursors add{self._flag} {shlex.quote(str(self._address))}\nOr: {self._anew()}"
        )

    def _anew(self) -> str:
        return f"add takeover=true to the URL, and start a new stream with tailrace reset{self._flag}"
