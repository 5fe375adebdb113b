"""The worker's end of a link. To an ordinary worker process, it is the supervisor, the reader and the store."""

import logging
import os
import platform
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import cast

import zmq
from zmq.utils.monitor import parse_monitor_message

from tailrace.actors.remote import wire, worker_config
from tailrace.actors.remote.keys import WorkerKey, public_of
from tailrace.actors.remote.wire import Lane
from tailrace.actors.runtime.actor import Ref, error_of
from tailrace.actors.runtime.channel import Channel
from tailrace.actors.runtime.context import REPORT_INTERVAL
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.process import Exited, Process, ProcessSpec
from tailrace.actors.runtime.rebinding import rebind
from tailrace.actors.runtime.restart_budget import RESTARTS, RestartBudget
from tailrace.protocol import messages as m
from tailrace.protocol.errors import MalformedError, TailraceError

logger = logging.getLogger(__name__)

_FIRST_WAIT = 0.1
_LONGEST_WAIT = 2.0
_LINGER_MS = 500
_EXIT_SECONDS = 4
_BURST = 64
_ENDINGS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED


def join(
    address: str, key: WorkerKey, *, leave: threading.Event | None = None, handlers: Sequence[str] | None = None
) -> None:
    """Work for the cluster at `address`, and rejoin it whenever the link or the worker's process is lost.

    Returns when the cluster ends or drains this worker; setting `leave` asks it to. Raises `TailraceError` if the
    worker is refused. The cluster says which handlers to run; if `handlers` are given, they must be the same.
    """
    leave = leave or threading.Event()
    hello = m.Join(worker_config.release(), secrets.token_hex(8), platform.node(), os.getpid())
    budget, wait, told = RestartBudget(), _FIRST_WAIT, ""
    while not leave.is_set():
        with ExitStack() as stack:
            visit = _Visit(stack, address, key, handlers, budget)
            bye = visit.run(hello, leave)
        if not bye.again:
            logger.info("Leaving: %s.", bye.text)
            return
        if visit.worked or bye.text != told:
            told = bye.text
            logger.warning("Not working for %s: %s. Trying again.", address, bye.text)
        wait = _FIRST_WAIT if visit.worked else min(wait * 2, _LONGEST_WAIT)
        leave.wait(wait)


class _Visit:
    """One connection and one worker process, which end together, so that neither can hold anything stale."""

    def __init__(
        self, stack: ExitStack, address: str, key: WorkerKey, handlers: Sequence[str] | None, budget: RestartBudget
    ) -> None:
        self.worked = False
        self._stack = stack
        self._address = address
        self._key = key
        self._handlers = handlers
        self._budget = budget
        self._assembler = wire.Assembler()
        self._channels: dict[Lane, Channel] = {}
        self._peers: dict[Lane, bytes] = {}
        self._process: Process | None = None
        self._exited = threading.Event()
        self._failure: m.Failed | None = None
        self._silence = 0
        self._bye: m.Bye | None = None
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        stack.callback(lambda: context.destroy(_LINGER_MS if self._silence < wire.SILENT_BEATS else 0))
        self._link = wire.tcp_socket(context, zmq.DEALER, address)
        self._link.curve_secretkey = key.secret.encode()
        self._link.curve_publickey = public_of(key.secret).encode()
        self._link.curve_serverkey = key.cluster.encode()
        # A connection that ZeroMQ made anew would hide what was lost with the old one.
        self._link.reconnect_ivl = 3_600_000
        self._monitor = self._link.get_monitor_socket(_ENDINGS)
        stack.callback(self._link.disable_monitor)
        self._poller = zmq.Poller()
        self._poller.register(self._link, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)

    def tell(self, _: Exited) -> None:
        """From the thread that waits for the process."""
        self._exited.set()

    def run(self, hello: m.Join, leave: threading.Event) -> m.Bye:
        try:
            self._link.connect(self._address)
        except zmq.ZMQError as error:
            raise TailraceError(f"{self._address} cannot be joined: {error.strerror}.") from None
        self._send(Lane.LINK, m.encode(hello))
        due, beats, asked = 0.0, 0, False
        while self._bye is None:
            ready = dict(self._poller.poll(max(0, int((due - time.monotonic()) * 1000) + 1)))
            for lane, channel in list(self._channels.items()):
                if channel.socket in ready:
                    self._forward(lane, channel)
            if self._link in ready:
                self._receive()
            elif self._monitor in ready:
                self._hear_of_link()
            if time.monotonic() >= due and self._bye is None:
                due, beats = time.monotonic() + wire.BEAT, beats + 1
                self._beat(pulse=beats % round(REPORT_INTERVAL / wire.BEAT) == 0)
                if leave.is_set() and not self.worked:
                    self._part(m.Bye("it was told to stop", again=False))
                elif leave.is_set() and not asked:
                    asked = True
                    self._send(Lane.LINK, m.encode(m.Leave()))
        if self._failure:
            raise error_of(self._failure._replace(usage=False))
        return self._bye

    def _hear_of_link(self) -> None:
        event = parse_monitor_message(self._monitor.recv_multipart())["event"]
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            raise TailraceError(
                f"the cluster at {self._address} refused this worker: its key is not among the allowed ones.\n"
                "On the cluster's machine, make a key with `tailrace keys NAME`, and give its file to --key."
            )
        # The cluster's last words may still be on their way from ZeroMQ's own thread.
        while self._bye is None and self._link.poll(50):
            self._receive()
        if event == zmq.EVENT_CONNECT_RETRIED:
            why = "nothing answers there"
        elif self._process:
            why = "the link was closed"
        else:
            why = "the link was closed at once, as it is when the key was made for another cluster"
        self._bye = self._bye or m.Bye(why)
        self._silence = wire.SILENT_BEATS

    def _beat(self, *, pulse: bool) -> None:
        self._silence += 1
        self._put(b"")
        for channel in self._channels.values():
            rebind(channel)
        if self._silence > wire.SILENT_BEATS:
            self._bye = m.Bye(f"the link was silent for {wire.BEAT * wire.SILENT_BEATS:g} s")
        elif self._process and self._exited.is_set():
            self._lose_process(self._process.death, hung=False)
        elif self._process and pulse and (how := self._process.hang(self._timeout)):
            self._lose_process(how, hung=True)

    def _lose_process(self, how: str, *, hung: bool) -> None:
        """The budget is this worker's own: a batch that kills every process it meets ends the worker."""
        self._part(m.Bye(f"its process {how}"))
        if not self._budget.spend(time.monotonic(), hung=hung):
            raise TailraceError(
                f"the worker's process {how}, and {RESTARTS} restarts brought no progress.\n"
                "Look for the cause in a handler's code, or in the system's log (out of memory)."
            )

    def _part(self, bye: m.Bye) -> None:
        self._send(Lane.LINK, m.encode(bye))
        self._bye = bye

    def _receive(self) -> None:
        for _ in range(_BURST):
            if self._bye or not self._link.poll(0):
                return
            self._silence = 0
            try:
                whole = self._assembler.add(self._link.recv())
            except MalformedError as error:
                raise TailraceError(f"the cluster at {self._address} cannot be understood: {error}.") from None
            if whole:
                self._take(*whole)

    def _take(self, lane: Lane, message: m.Message) -> None:
        match message:
            case _ if lane in self._peers:
                if isinstance(message, m.Stored):
                    self._budget.refill()
                self._channels[lane].send(message, self._peers[lane])
            case m.WorkerConfig() if not self._process:
                self._agree(message)
            case m.Refused(text) if not self._failure:
                raise TailraceError(f"the cluster at {self._address} refused this worker: {text}")
            case m.Refused(text):
                self._bye = m.Bye(text)
            case m.Bye(_, again):
                self._bye = message
                if self._process and not again:
                    self._process.dismiss()
                    self._exited.wait(_EXIT_SECONDS)

    def _agree(self, offered: m.WorkerConfig) -> None:
        if objection := worker_config.objection(offered, self._handlers):
            self._send(Lane.LINK, m.encode(m.Refused(objection)))
            raise TailraceError(f"this worker cannot join the cluster at {self._address}: {objection}")
        sockets = SocketFolder.create()
        self._stack.callback(sockets.remove)
        for lane in list(Lane)[1:]:
            channel = self._channels[lane] = Channel.bind(getattr(sockets, lane.name.lower()))
            self._stack.callback(channel.close)
            self._poller.register(channel.socket, zmq.POLLIN)
        self._name, self._timeout = offered.name, offered.handler_timeout
        post, config = ProcessSpec("worker", offered.name), worker_config.plan_from(offered)
        self._process = Process(post, config, sockets, self._channels[Lane.SUPERVISOR], cast(Ref, self), 0)
        self._stack.callback(self._process.kill)

    def _forward(self, lane: Lane, channel: Channel) -> None:
        for _ in range(_BURST):
            if (found := channel.read()) is None:
                return
            self._peers[lane], frames = found
            if lane is Lane.SUPERVISOR:
                self._overhear(m.decode(frames))
            self._send(lane, frames)

    def _overhear(self, report: m.Message) -> None:
        match report:
            case m.StatusReport(figures) if self._process:
                self._process.heard(figures)
            case m.Started():
                self.worked = True
                logger.info("Working for %s as %s.", self._address, self._name)
            case m.Failed():
                self._failure = self._failure or report

    def _send(self, lane: Lane, frames: list[bytes]) -> None:
        for packet in wire.packets(lane, frames):
            self._put(packet)

    def _put(self, packet: bytes) -> None:
        """Only a link that has ended takes no more."""
        with suppress(zmq.Again):
            self._link.send(packet, zmq.NOBLOCK)
