"""The remote workers, as the supervisor sees them."""

import logging
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

from tailrace.actors.remote.gateway import ENDED, Gateway, News, WorkerOrigin
from tailrace.actors.remote.keys import FOLDER, KeyFolder, public_of
from tailrace.actors.remote.wire import Lane
from tailrace.actors.remote.worker_config import terms_of
from tailrace.actors.runtime.actor_registry import ActorRegistry
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.meter import COUNTS, Counts
from tailrace.actors.runtime.process import ProcessSpec
from tailrace.protocol import messages as m
from tailrace.protocol.lifecycle import State
from tailrace.protocol.type_check import conforms

logger = logging.getLogger(__name__)

_LOST_KEPT = 32
_DRAINED = m.Bye("it was drained", again=False)
_FIGURES = {"clock": float, "cpu": float, "memory": int | None, "busy": Sequence[tuple[str, str, float]]}


def _is_sound(figures: Mapping[str, Any]) -> bool:
    """A pulse declares no types for its figures, and the supervisor computes with these."""
    kinds = _FIGURES | {name: Sequence[Counts] for name in figures if name.startswith(COUNTS)}
    return all(conforms(figures.get(name), kind) for name, kind in kinds.items())


class Member:
    """A worker on one link. It takes orders as a `Process` does; its tunnel is the one to watch for a hang."""

    def __init__(self, name: str, peer: bytes, origin: WorkerOrigin, gateway: Gateway, restarts: int) -> None:
        self.post = ProcessSpec("worker", name)
        self.peer = peer
        self.key, self.address, self.join = origin
        self.restarts = restarts
        self.figures: Mapping[str, Any] = {}
        self.ready = self.called = self.started = self.leaving = self.ended = False
        self.error: str | None = None
        """Why it was lost."""
        self._gateway = gateway
        self._last_order: m.Message | None = None

    def order(self, message: m.Message) -> None:
        if repr(message) != repr(self._last_order):
            self._last_order = message
            self._gateway.send(self.peer, Lane.SUPERVISOR, message)

    def end(self, last: m.Bye | m.Refused) -> None:
        self.ended = True
        self._gateway.end(self.peer, last)

    def kill(self) -> None:
        self.end(_DRAINED if self.leaving else ENDED)

    def described(self) -> dict[str, Any]:
        state = "lost" if self.ended else "draining" if self.leaving else "working" if self.started else "joining"
        where = {"key": self.key, "address": self.address, "host": self.join.host, "pid": self.join.pid}
        return {"name": self.post.name, "state": state, **where, "rejoins": self.restarts, "error": self.error}


class Remotes:
    """Belongs to the supervisor's thread. The gateway's `News` goes to `tell`, and from there to `hear()`."""

    def __init__(
        self, config: PipelineConfig, sockets: SocketFolder, registry: ActorRegistry, tell: Callable[[News], object]
    ) -> None:
        self.address = self.public = ""
        self._config = config
        self._sockets = sockets
        self._registry = registry
        self._tell = tell
        self._gateway: Gateway | None = None
        self._known: dict[str, Member] = {}
        """By instance: those that are here, and the last few that were lost."""
        self._numbers = count(1)
        if config.listen and (config.keys or not config.ray):
            folder = KeyFolder(config.keys or FOLDER)
            self.listen(config.listen, folder.secret(), folder)
            waits = "" if config.workers else " Nothing is delivered until one joins."
            logger.info("Workers may join at %s.%s", self.address, waits)

    @property
    def members(self) -> list[Member]:
        return [member for member in self._known.values() if not member.ended]

    def listen(self, address: str, secret: str, folder: KeyFolder | None = None) -> None:
        if self._gateway is None:
            self._terms = terms_of(self._config)
            self._gateway = Gateway(address, secret, folder, self._sockets, self._tell)
            self.address, self.public = self._gateway.address, public_of(secret)

    def admit(self, name: str, public: str) -> None:
        assert self._gateway
        self._gateway.admit(name, public)

    def revoke(self, name: str) -> None:
        assert self._gateway
        self._gateway.revoke(name)

    def drain(self, name: str) -> None:
        for member in self.members:
            member.leaving |= member.key == name

    def close(self) -> None:
        if self._gateway:
            self._gateway.close()

    def figures(self) -> list[dict[str, Any]]:
        """For `status`."""
        return [member.described() for member in self._known.values()]

    def advance(self, epoch: int, *, may_start: bool) -> None:
        for member in self.members:
            if member.leaving and not member.called:
                self._release(member)
            elif member.leaving:
                member.order(m.Drain(epoch))
            elif member.ready and not member.called and may_start:
                member.called = True
                member.order(m.Start(epoch))

    def hear(self, news: News) -> tuple[str, m.Message] | None:
        """What the supervisor must act on, with the worker's name. A `Bye` means that batches may have gone with it."""
        peer, what = news
        if isinstance(what, BaseException):
            raise what
        if isinstance(what, WorkerOrigin):
            return self._welcome(peer, what)
        if (member := next((each for each in self.members if each.peer == peer), None)) is None:
            return None
        name = member.post.name
        match what:
            case m.Ready():
                member.ready = True
                return name, what
            case m.Started():
                member.started = True
                logger.info("The worker %r at %s has joined, with the key %r.", name, member.address, member.key)
                self._registry.notify(name, "worker", "joined", member.address)
            case m.Transition(actor, "handler", state) if actor.startswith(f"{name}/"):
                self._registry.record(actor, "handler", state, None)
            case m.Leave():
                member.leaving = True
            case m.Done() if member.started:
                self._release(member)
            case m.Failed(text) if not member.started:
                # It has had no batch, and the cause may lie on its own machine.
                member.end(m.Refused(text))
                return self._lose(member, f"it cannot start: {text}")
            case m.StatusReport(figures) if _is_sound(figures):
                member.figures = figures
                return name, what
            case m.Failed():
                return name, what
            case m.Refused(text):
                return self._lose(member, f"it is refused: {text}")
            case m.Bye(text):
                return self._lose(member, text)
        return None

    def _welcome(self, peer: bytes, origin: WorkerOrigin) -> tuple[str, m.Message] | None:
        """A worker may notice a cut, and be back, before the gateway has given its old link up."""
        assert self._gateway
        instance = f"{origin.key} {origin.join.instance}"
        former, loss = self._known.get(instance), None
        if former and not former.ended:
            former.end(m.Bye("it has joined anew"))
            loss = self._lose(former, "its link was cut")
        name = former.post.name if former else f"remote-{next(self._numbers)}"
        member = self._known[instance] = Member(name, peer, origin, self._gateway, former.restarts + 1 if former else 0)
        member.leaving = bool(former and former.leaving)
        self._gateway.send(peer, Lane.LINK, self._terms._replace(name=name))
        for stale in [key for key, each in self._known.items() if each.ended][:-_LOST_KEPT]:
            del self._known[stale]
        return loss

    def _release(self, member: Member) -> None:
        member.kill()
        self._known = {key: each for key, each in self._known.items() if each is not member}
        self._remove_actors(member)
        if member.leaving:
            logger.info("The worker %r has left.", member.post.name)
            self._registry.notify(member.post.name, "worker", "left", member.address)

    def _lose(self, member: Member, why: str) -> tuple[str, m.Message] | None:
        name = member.post.name
        member.ended, member.error = True, why.partition("\n")[0].rstrip(".")
        self._remove_actors(member)
        logger.warning("Going on without the worker %r at %s: %s.", name, member.address, why.rstrip("."))
        self._registry.notify(name, "worker", "lost", member.error)
        return (name, m.Bye(why)) if member.called else None

    def _remove_actors(self, member: Member) -> None:
        for entry in list(self._registry.entries.values()):
            if entry.name.startswith(f"{member.post.name}/"):
                self._registry.record(entry.name, entry.role, State.STOPPED, None)
        self._registry.forget(member.post.name)
