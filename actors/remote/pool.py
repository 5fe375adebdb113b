"""The supervisor tracks its remote workers here."""

import logging
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from tailrace.actors.remote.gateway import ENDED, Gateway, GatewayEvent, WorkerOrigin
from tailrace.actors.remote.keys import DEFAULT_KEY_FOLDER, KeyFolder, public_of
from tailrace.actors.remote.wire import Route, conforms
from tailrace.actors.remote.worker_config import worker_config_of
from tailrace.actors.runtime.actor import Tell
from tailrace.actors.runtime.actor_registry import ActorRegistry
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.meter import COUNTS, Counts
from tailrace.actors.runtime.process import ProcessSpec, Supervised
from tailrace.protocol import messages as m

logger = logging.getLogger(__name__)

_MAX_LOST_WORKERS = 32
_DRAINED = m.Bye("it was drained", reconnect=False)
_STAT_TYPES = {"clock": float, "cpu": float, "memory": int | None, "busy": Sequence[tuple[str, str, float]]}


def _are_valid(stats: Mapping[str, Any]) -> bool:
    """`StatusReport` declares no types for its stats, so check the ones that the supervisor computes with."""
    kinds = _STAT_TYPES | {name: Sequence[Counts] for name in stats if name.startswith(COUNTS)}
    return all(conforms(stats.get(name), kind) for name, kind in kinds.items())


class RemoteWorker(Supervised):
    """This stands for a worker on one connection. The worker's own tunnel watches it for hangs."""

    def __init__(self, name: str, peer: bytes, origin: WorkerOrigin, gateway: Gateway, restarts: int) -> None:
        super().__init__(ProcessSpec("worker", name), restarts)
        self.peer = peer
        self.key, self.address, self.join = origin
        self.error: str | None = None
        self._gateway = gateway

    def send(self, message: m.Message) -> None:
        self._gateway.send(self.peer, Route.SUPERVISOR, message)

    def kill(self) -> None:
        self.end(_DRAINED if self.draining else ENDED)

    def end(self, last: m.Bye | m.Failed) -> None:
        self.ended = True
        self._gateway.end(self.peer, last)

    def status(self) -> dict[str, Any]:
        state = "lost" if self.ended else "draining" if self.draining else "working" if self.started else "joining"
        where = {"key": self.key, "address": self.address, "host": self.join.host, "pid": self.join.pid}
        return {"name": self.spec.name, "state": state, **where, "rejoins": self.restarts, "error": self.error}


class RemoteWorkerPool:
    """The supervisor's thread owns this pool. The gateway passes events to `tell`, which must lead to `handle`."""

    def __init__(self, config: PipelineConfig, sockets: SocketFolder, registry: ActorRegistry, tell: Tell) -> None:
        self.public_key = ""
        self._config = config
        self._sockets = sockets
        self._registry = registry
        self._tell = tell
        self._gateway: Gateway | None = None
        self._known: dict[str, RemoteWorker] = {}
        """This holds the connected workers and the last few that were lost, by instance."""
        self._numbers = count(1)
        if config.listen and (config.keys or not config.ray):
            folder = KeyFolder(config.keys or DEFAULT_KEY_FOLDER)
            gateway = self.listen(config.listen, folder.secret(), folder)
            waits = "" if config.workers else " Nothing is delivered until one joins."
            logger.info("Workers may join at %s.%s", gateway.address, waits)

    @property
    def workers(self) -> list[RemoteWorker]:
        """These workers are connected now."""
        return [worker for worker in self._known.values() if not worker.ended]

    def listen(self, address: str, secret: str, folder: KeyFolder | None = None) -> Gateway:
        """Open the port, unless it is open, and set `public_key`. The port `*` picks a free one."""
        if self._gateway is None:
            self._worker_config = worker_config_of(self._config)
            self._gateway = Gateway(address, secret, folder, self._sockets, self._tell)
            self.public_key = public_of(secret)
        return self._gateway

    def drain(self, name: str) -> None:
        """Let the workers with this key finish their batches and leave."""
        for worker in self.workers:
            worker.draining |= worker.key == name

    def close(self, *, starts_over: bool = False) -> None:
        """Disconnect every worker, and close the port. If the run starts over, the workers try to join again."""
        if self._gateway:
            self._gateway.close(m.Bye("the cluster starts over") if starts_over else ENDED)

    def stats(self) -> list[dict[str, Any]]:
        """Return the field `remote_workers` of `status`."""
        return [worker.status() for worker in self._known.values()]

    def advance(self, epoch: int, *, may_start: bool) -> None:
        """Start the workers that are ready, and drain those that are leaving."""
        for worker in self.workers:
            if worker.draining and not worker.start_sent:
                self._release(worker)
            elif worker.draining:
                worker.send_once(m.Drain(epoch))
            elif worker.ready and not worker.start_sent and may_start:
                worker.start_sent = True
                worker.send_once(m.Start(epoch))

    def handle(self, event: GatewayEvent) -> tuple[str, m.Message] | None:
        """Return the worker's name and message if the supervisor must act. `Bye` means that batches may be lost."""
        peer, body = event
        if isinstance(body, BaseException):
            raise body
        if isinstance(body, WorkerOrigin):
            return self._register(peer, body)
        if (worker := next((each for each in self.workers if each.peer == peer), None)) is None:
            return None
        name = worker.spec.name
        match body:
            case m.Ready():
                worker.ready = True
                return name, body
            case m.Started():
                worker.started = True
                logger.info("The worker %r at %s has joined, with the key %r.", name, worker.address, worker.key)
                self._registry.notify(name, "worker", "joined", worker.address)
            case m.Transition(actor, "handler", state) if actor.startswith(f"{name}/"):
                self._registry.record(actor, "handler", state, None)
            case m.Synced():
                worker.on_synced()
            case m.Leave():
                worker.draining = True
            case m.Done() if worker.started:
                self._release(worker)
            case m.Failed() if not worker.started:
                # It has had no batch, and the cause may be on its own machine, so the cluster continues.
                worker.end(body)
                return self._lose(worker, f"it cannot start: {body.text}", body.hint)
            case m.StatusReport(stats) if _are_valid(stats):
                worker.stats = stats
                return name, body
            case m.Failed():
                return name, body
            case m.Bye(cause):
                return self._lose(worker, cause)
        return None

    def _register(self, peer: bytes, origin: WorkerOrigin) -> tuple[str, m.Message] | None:
        """A worker may reconnect before the gateway has noticed that its old connection is lost."""
        assert self._gateway
        instance = f"{origin.key} {origin.join.instance}"
        former, loss = self._known.get(instance), None
        if former and not former.ended:
            former.end(m.Bye("it has reconnected"))
            loss = self._lose(former, "its connection was lost")
        name, restarts = (former.spec.name, former.restarts + 1) if former else (f"remote-{next(self._numbers)}", 0)
        worker = self._known[instance] = RemoteWorker(name, peer, origin, self._gateway, restarts)
        worker.draining = bool(former and former.draining)
        self._gateway.send(peer, Route.CONNECTION, self._worker_config._replace(name=name))
        for stale in [key for key, each in self._known.items() if each.ended][:-_MAX_LOST_WORKERS]:
            del self._known[stale]
        return loss

    def _release(self, worker: RemoteWorker) -> None:
        worker.kill()
        self._known = {key: each for key, each in self._known.items() if each is not worker}
        self._registry.forget(worker.spec.name)
        if worker.draining:
            logger.info("The worker %r has left.", worker.spec.name)
            self._registry.notify(worker.spec.name, "worker", "left", worker.address)

    def _lose(self, worker: RemoteWorker, why: str, hint: str = "") -> tuple[str, m.Message] | None:
        name = worker.spec.name
        worker.ended, worker.error = True, why
        self._registry.forget(name)
        advice = f"\nhint: {hint}" if hint else ""
        logger.warning("Continuing without the worker %r at %s: %s%s", name, worker.address, why, advice)
        self._registry.notify(name, "worker", "lost", why)
        return (name, m.Bye(why)) if worker.start_sent else None
