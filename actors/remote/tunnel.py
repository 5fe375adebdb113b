"""The tunnel is the worker's end of a connection. To its worker process it is the supervisor, reader and store."""

import logging
import os
import platform
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import zmq
from zmq.utils.monitor import parse_monitor_message

from tailrace.actors.remote import wire, worker_config
from tailrace.actors.remote.keys import WorkerKey, public_of
from tailrace.actors.remote.wire import Route
from tailrace.actors.runtime.actor import error_of, failure_of
from tailrace.actors.runtime.backoff import Backoff
from tailrace.actors.runtime.channel import MAX_BURST, Channel
from tailrace.actors.runtime.context import REPORT_INTERVAL
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.process import CRASH_HINT, MAX_RESTARTS, Process, ProcessSpec, RestartBudget
from tailrace.protocol import messages as m
from tailrace.protocol.errors import MalformedError, TailraceError

logger = logging.getLogger(__name__)

_LINGER_MS = 500
_EXIT_SECONDS = 4
_DISCONNECT_EVENTS = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED


def join(
    address: str, key: WorkerKey, *, leave: threading.Event | None = None, handlers: Sequence[str] | None = None
) -> None:
    """Work for the cluster at `address`, and reconnect whenever the connection or the worker's process is lost.

    The call blocks, on any thread, until the cluster ends or drains this worker. Setting `leave` asks for a drain. It
    raises if the worker is refused. The cluster chooses the handlers, and any `handlers` given here must match them.
    """
    leave = leave or threading.Event()
    hello = m.Join(worker_config.release(), secrets.token_hex(8), platform.node(), os.getpid())
    budget, backoff, last_cause = RestartBudget(), Backoff(0.1, 2.0), ""
    while not leave.is_set():
        with ExitStack() as stack:
            session = _Session(stack, address, key, handlers, budget)
            bye = session.run(hello, leave)
        if not bye.reconnect:
            logger.info("Leaving: %s.", bye.cause)
            return
        if session.has_started or bye.cause != last_cause:
            last_cause = bye.cause
            logger.warning("Not connected to %s: %s. Trying again.", address, bye.cause)
        if session.has_started:
            backoff.reset()
        leave.wait(backoff.next_delay())


class _Session:
    """A session is one connection and one worker process. They end together, so that neither keeps stale state."""

    def __init__(
        self, stack: ExitStack, address: str, key: WorkerKey, handlers: Sequence[str] | None, budget: RestartBudget
    ) -> None:
        self.has_started = False
        self._stack = stack
        self._address = address
        self._key = key
        self._handlers = handlers
        self._budget = budget
        self._assembler = wire.PacketAssembler()
        self._channels: dict[Route, Channel] = {}
        self._peers: dict[Route, bytes] = {}
        self._process: Process | None = None
        self._exited = threading.Event()
        self._failure: m.Failed | None = None
        self._silence = 0
        self._bye: m.Bye | None = None
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        stack.callback(lambda: context.destroy(_LINGER_MS if self._silence < wire.MAX_MISSED_HEARTBEATS else 0))
        self._socket = wire.tcp_socket(context, zmq.DEALER, address)
        self._socket.curve_secretkey = key.secret.encode()
        self._socket.curve_publickey = public_of(key.secret).encode()
        self._socket.curve_serverkey = key.cluster.encode()
        # An automatic reconnection would hide the loss of messages.
        self._socket.reconnect_ivl = 3_600_000
        self._monitor = self._socket.get_monitor_socket(_DISCONNECT_EVENTS)
        stack.callback(self._socket.disable_monitor)
        self._poller = zmq.Poller()
        self._poller.register(self._socket, zmq.POLLIN)
        self._poller.register(self._monitor, zmq.POLLIN)

    def run(self, hello: m.Join, leave: threading.Event) -> m.Bye:
        """Connect, relay messages until the session ends, and return why it ended."""
        try:
            self._socket.connect(self._address)
        except zmq.ZMQError as error:
            raise TailraceError(f"cannot join {self._address}: {error.strerror}.", code="worker.join_failed") from None
        self._send(Route.CONNECTION, m.encode(hello))
        due, heartbeats, asked = 0.0, 0, False
        while self._bye is None:
            ready = dict(self._poller.poll(max(0, int((due - time.monotonic()) * 1000) + 1)))
            for route, channel in list(self._channels.items()):
                if channel.socket in ready:
                    self._forward(route, channel)
            if self._socket in ready:
                self._receive()
            elif self._monitor in ready:
                self._on_disconnect()
            if time.monotonic() >= due and self._bye is None:
                due, heartbeats = time.monotonic() + wire.HEARTBEAT_INTERVAL, heartbeats + 1
                self._heartbeat(check_hang=heartbeats % round(REPORT_INTERVAL / wire.HEARTBEAT_INTERVAL) == 0)
                if leave.is_set() and not self.has_started:
                    self._say_bye(m.Bye("it was told to stop", reconnect=False))
                elif leave.is_set() and not asked:
                    asked = True
                    self._send(Route.CONNECTION, m.encode(m.Leave()))
        if self._failure:
            raise error_of(self._failure._replace(usage=False))
        return self._bye

    def _on_disconnect(self) -> None:
        event = parse_monitor_message(self._monitor.recv_multipart())["event"]
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            hint = "On the cluster's machine, create a key with `tailrace keys NAME`, and give its file to --key."
            raise self._refusal("its key is not allowed.", "worker.key_not_allowed", hint)
        # The cluster's last message may still be on its way from ZeroMQ's I/O thread.
        while self._bye is None and self._socket.poll(50):
            self._receive()
        if event == zmq.EVENT_CONNECT_RETRIED:
            why = "nothing answers there"
        elif self._process:
            why = "the connection was closed"
        else:
            why = "the connection was closed at once, as happens when the key belongs to another cluster"
        self._bye = self._bye or m.Bye(why)
        self._silence = wire.MAX_MISSED_HEARTBEATS

    def _heartbeat(self, *, check_hang: bool) -> None:
        self._silence += 1
        self._put(b"")
        for channel in self._channels.values():
            channel.rebind()
        if self._silence > wire.MAX_MISSED_HEARTBEATS:
            self._bye = wire.SILENCE
        elif self._process and self._exited.is_set():
            self._lose_process(self._process.exit_description, hung=False)
        elif self._process and check_hang and (how := self._process.check_hang(self._timeout)):
            self._lose_process(how, hung=True)

    def _lose_process(self, how: str, *, hung: bool) -> None:
        """The worker has its own restart budget, so a batch that kills every process ends the worker."""
        self._say_bye(m.Bye(f"its process {how}"))
        if not self._budget.spend(time.monotonic(), hung=hung):
            text = f"the worker's process {how}, and {MAX_RESTARTS} restarts made no progress."
            raise TailraceError(text, code="cluster.restart_limit", hint=CRASH_HINT)

    def _refusal(self, text: str, code: str, hint: str) -> TailraceError:
        return TailraceError(f"the cluster at {self._address} refused this worker: {text}", code=code, hint=hint)

    def _say_bye(self, bye: m.Bye) -> None:
        self._send(Route.CONNECTION, m.encode(bye))
        self._bye = bye

    def _receive(self) -> None:
        for _ in range(MAX_BURST):
            if self._bye or not self._socket.poll(0):
                return
            self._silence = 0
            try:
                received = self._assembler.add(self._socket.recv())
            except MalformedError as error:
                raise error.with_context(f"the cluster at {self._address} cannot be understood: ") from None
            if received:
                self._dispatch(*received)

    def _dispatch(self, route: Route, message: m.Message) -> None:
        match message:
            case _ if route in self._peers:
                if isinstance(message, m.Stored):
                    self._budget.refill()
                self._channels[route].send(message, self._peers[route])
            case m.WorkerConfig() if not self._process:
                self._start_process(message)
            case m.Refused(text):
                raise self._refusal(text, "worker.release_mismatch", worker_config.RELEASE_HINT)
            case m.Failed(text, code=code, hint=hint) if not self._failure:
                raise self._refusal(text, code, hint)
            case m.Failed(text):
                self._bye = m.Bye(text)
            case m.Bye(_, reconnect):
                self._bye = message
                if self._process and not reconnect:
                    self._process.request_exit()
                    self._exited.wait(_EXIT_SECONDS)

    def _start_process(self, offered: m.WorkerConfig) -> None:
        try:
            worker_config.check_compatible(offered, self._handlers)
        except TailraceError as error:
            self._send(Route.SUPERVISOR, m.encode(failure_of(error)))
            raise error.with_context(f"this worker cannot join the cluster at {self._address}: ") from None
        sockets = SocketFolder.create()
        self._stack.callback(sockets.remove)
        for route in list(Route)[1:]:
            channel = self._channels[route] = Channel.bind(getattr(sockets, route.name.lower()))
            self._stack.callback(channel.close)
            self._poller.register(channel.socket, zmq.POLLIN)
        self._name, self._timeout = offered.name, offered.handler_timeout
        spec, config = ProcessSpec("worker", offered.name), worker_config.pipeline_config_of(offered)
        self._process = Process(spec, config, sockets, self._channels[Route.SUPERVISOR], lambda _: self._exited.set())
        self._stack.callback(self._process.kill)

    def _forward(self, route: Route, channel: Channel) -> None:
        for peer, frames in channel.read_burst():
            self._peers[route] = peer
            if route is Route.SUPERVISOR:
                self._observe(m.decode(frames))
            self._send(route, frames)

    def _observe(self, report: m.Message) -> None:
        match report:
            case m.StatusReport(stats) if self._process:
                self._process.record_stats(stats)
            case m.Started():
                self.has_started = True
                logger.info("Working for %s as %s.", self._address, self._name)
            case m.Failed():
                self._failure = self._failure or report

    def _send(self, route: Route, frames: list[bytes]) -> None:
        for packet in wire.packets(route, frames):
            self._put(packet)

    def _put(self, packet: bytes) -> None:
        """Only a connection that has ended refuses a packet."""
        with suppress(zmq.Again):
            self._socket.send(packet, zmq.NOBLOCK)
