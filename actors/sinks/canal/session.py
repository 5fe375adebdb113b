"""One connection, from its handshake to its end."""

import itertools
import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import tzinfo

from tailrace.actors.runtime.control import ask
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.sinks.canal.feed import CursorLost, Feed
from tailrace.actors.sinks.canal.requests import Requests
from tailrace.actors.sinks.canal.url import CanalUrl
from tailrace.actors.sinks.canal.wire import Wire
from tailrace.protocol.canal import packets as p
from tailrace.protocol.canal.filter import Filter
from tailrace.protocol.canal.protobuf import BadPacketError
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.messages import Command
from tailrace.protocol.state.store_metadata import client_cursor

logger = logging.getLogger(__name__)

_HAND_OVER = 5.0


class Clients:
    """What the connections share: which of them last held each id, and the count of its batches."""

    def __init__(self, address: CanalUrl, sockets: SocketFolder, zone: tzinfo) -> None:
        self.address = address
        self.requests = Requests()
        self._sockets = sockets
        self._zone = zone
        self._lock = threading.Lock()
        self._holders: dict[int, ClientSession] = {}
        self._ids: defaultdict[int, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def has_cursor(self, client: int) -> bool:
        try:
            return client_cursor(self.address.cursor, client) in ask(
                self._sockets, Command("cursors"), self._sockets.store
            )
        except TailraceError as error:
            raise CursorLost(str(error)) from None

    def open(self, client: int) -> Feed:
        return Feed(self._sockets, client_cursor(self.address.cursor, client), self._ids[client], self._zone)

    def take(self, client: int, session: "ClientSession") -> Feed:
        """The newest connection wins, since the one before may be dead without a word. The store fences that one."""
        with self._lock:
            earlier, self._holders[client] = self._holders.get(client), session
        if earlier and not earlier.ended.is_set():
            if not earlier.wire.has_ended():
                logger.warning("%s takes the client id %d over from %s.", session.peer, client, earlier.peer)
            earlier.wire.interrupt()
            earlier.ended.wait(_HAND_OVER)
        return self.open(client)


class ClientSession:
    """Runs on a thread of its own. What it has sent without an acknowledgement comes again on the next connection."""

    def __init__(self, wire: Wire, peer: str, clients: Clients) -> None:
        self.wire = wire
        self.peer = peer
        self.ended = threading.Event()
        self._clients = clients
        self._address = clients.address
        self._feeds: dict[int, Feed] = {}
        self._found_nothing = False

    def run(self) -> None:
        """Raises only what must halt the cluster."""
        farewell = None
        try:
            self._log_in()
            while True:
                try:
                    self._answer_counted(self._receive())
                except p.Refusal as refusal:
                    self.wire.send(p.failure(str(refusal), refusal.code))
        except (p.Refusal, BadPacketError, CursorLost) as error:
            farewell = p.failure(str(error))
            self._note(str(error))
        except TimeoutError:
            self._note(f"it was idle for {self.wire.patience:g} seconds.")
        except (OSError, EOFError):
            pass
        finally:
            for feed in self._feeds.values():
                feed.close()
            self.ended.set()
        if farewell:
            self.wire.part(farewell)

    def _note(self, why: str) -> None:
        logger.warning("%s closed the connection from %s: %s", self._address.cursor, self.peer, why)

    def _log_in(self) -> None:
        seed = os.urandom(8)
        self.wire.send(p.handshake(seed))
        login, account = self._receive(), self._address.account
        if not isinstance(login, p.LoginRequest):
            raise p.Refusal("the first request must be a login.")
        if account and not account.admits(login.user, login.password, seed):
            raise p.Refusal("the user or the password is wrong.")
        self.wire.patience = self._address.idle_timeout
        if login.subscribe:
            self._answer_counted(login.subscribe)
        else:
            self.wire.send(p.success())

    def _receive(self) -> p.Request:
        return p.read_request(self.wire.receive(self._pass_unwanted))

    def _pass_unwanted(self) -> None:
        for feed in self._feeds.values():
            feed.pass_unwanted()

    def _answer_counted(self, request: p.Request) -> None:
        began, sent, code = time.monotonic(), self.wire.sent, None
        self._found_nothing = False
        try:
            self._answer(request)
        except p.Refusal as refusal:
            code = refusal.code
            raise
        finally:
            seconds = time.monotonic() - began
            self._clients.requests.count(request, seconds, self.wire.sent - sent, empty=self._found_nothing, error=code)

    def _answer(self, request: p.Request) -> None:
        """An acknowledgement or a rollback that works has no reply."""
        if isinstance(request, p.LoginRequest):
            raise p.Refusal("this connection is logged in already.")
        if request.destination != self._address.destination:
            # Clients roll back before they subscribe, and would take a refusal of that for the next reply.
            if isinstance(request, p.RollbackRequest):
                return
            raise p.Refusal(f"this server has only the destination {self._address.destination}.")
        match request:
            case p.SubscribeRequest(_, client, text):
                filter = Filter(text)
                self._feed(client).subscribe(filter)
                logger.info("%s subscribed to %s as client %d.", self.peer, self._address.cursor, client)
                self.wire.send(p.success())
            case p.UnsubscribeRequest(_, client):
                if self._is_known(client):
                    self._feed(client).subscribe(None)
                self.wire.send(p.success())
            case p.GetRequest(_, client, size, seconds):
                if not self._is_known(client) or not self._feed(client).filter:
                    raise p.Refusal(f"client {client} should subscribe first.")
                if seconds is not None:
                    seconds = min(seconds, self.wire.patience)
                batch, entries = self._feeds[client].get(size, seconds, self.wire.has_ended)
                self._found_nothing = not entries
                self.wire.send(p.messages(batch, entries))
            case p.AckRequest(_, client, batch) if batch != p.NO_BATCH:
                if client not in self._feeds:
                    raise p.Refusal(f"batch {batch} was not sent over this connection, so it comes again.")
                self._feeds[client].acknowledge(batch)
            case p.RollbackRequest(_, client, batch) if client in self._feeds:
                self._feeds[client].roll_back(batch)

    def _is_known(self, client: int) -> bool:
        return client in self._feeds or self._clients.has_cursor(client)

    def _feed(self, client: int) -> Feed:
        if client not in self._feeds:
            if self.wire.interrupted:
                raise EOFError
            self._feeds[client] = self._clients.take(client, self)
        return self._feeds[client]
