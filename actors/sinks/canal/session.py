"""Handles one client connection, from its handshake to its end."""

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
from tailrace.actors.sinks.canal.framing import FramedSocket
from tailrace.actors.sinks.canal.requests import RequestStats
from tailrace.actors.sinks.canal.subscription import CursorLostError, Subscription
from tailrace.actors.sinks.canal.url import CanalUrl
from tailrace.protocol.canal import packets as p
from tailrace.protocol.canal.filter import SubscriptionFilter
from tailrace.protocol.canal.protobuf import BadPacketError
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.messages import Command

logger = logging.getLogger(__name__)

_HANDOVER_TIMEOUT = 5.0


class ClientRegistry:
    """The state that connections share: the session that last held each client id, and that id's batch counter."""

    def __init__(self, url: CanalUrl, sockets: SocketFolder, zone: tzinfo) -> None:
        self.url = url
        self.requests = RequestStats()
        self._sockets = sockets
        self._zone = zone
        self._lock = threading.Lock()
        self._holders: dict[int, ClientSession] = {}
        self._ids: defaultdict[int, Iterator[int]] = defaultdict(lambda: itertools.count(1))

    def has_cursor(self, client: int) -> bool:
        """Return whether the store has a cursor for this client id."""
        try:
            return self.url.client_cursor(client) in ask(self._sockets, Command("cursors"), self._sockets.store)
        except TailraceError as error:
            raise CursorLostError(error.message, code=error.code, hint=error.hint) from None

    def open(self, client: int) -> Subscription:
        """Open this client id's cursor, and create it if it is new."""
        return Subscription(self._sockets, self.url.client_cursor(client), self._ids[client], self._zone)

    def take(self, client: int, session: "ClientSession") -> Subscription:
        """Give a client id to the newest session, since the last may have died silently. The store fences that one."""
        with self._lock:
            earlier, self._holders[client] = self._holders.get(client), session
        if earlier and not earlier.ended.is_set():
            if not earlier.connection.has_ended():
                logger.warning("%s takes the client id %d over from %s.", session.peer, client, earlier.peer)
            earlier.connection.interrupt()
            earlier.ended.wait(_HANDOVER_TIMEOUT)
        return self.open(client)


class ClientSession:
    """One connection, on its own thread. Batches that it leaves unacknowledged come again on the next connection."""

    def __init__(self, connection: FramedSocket, peer: str, clients: ClientRegistry) -> None:
        self.connection = connection
        self.peer = peer
        self.ended = threading.Event()
        self._clients = clients
        self._url = clients.url
        self._subscriptions: dict[int, Subscription] = {}
        self._found_nothing = False

    def run(self) -> None:
        """Serve requests until the connection ends. Raise only an error that must halt the cluster."""
        last_frame = None
        try:
            self._log_in()
            while True:
                try:
                    self._answer_counted(self._receive())
                except p.BadRequestError as error:
                    self.connection.send(p.failure(str(error), error.code))
        except (p.BadRequestError, BadPacketError, CursorLostError) as error:
            last_frame = p.failure(str(error))
            self._log_close(str(error))
        except TimeoutError:
            self._log_close(f"it was idle for {self.connection.timeout:g} seconds.")
        except (OSError, EOFError):
            pass
        finally:
            for subscription in self._subscriptions.values():
                subscription.close()
            self.ended.set()
        if last_frame:
            self.connection.send_last(last_frame)

    def _log_close(self, cause: str) -> None:
        logger.warning("%s closed the connection from %s: %s", self._url.cursor, self.peer, cause)

    def _log_in(self) -> None:
        seed = os.urandom(8)
        self.connection.send(p.handshake(seed))
        login, account = self._receive(), self._url.account
        if not isinstance(login, p.LoginRequest):
            raise p.BadRequestError("the first request must be a login.")
        if account and not account.accepts_login(login.user, login.password, seed):
            raise p.BadRequestError("the user or the password is wrong.")
        self.connection.timeout = self._url.idle_timeout
        if login.subscribe:
            self._answer_counted(login.subscribe)
        else:
            self.connection.send(p.success())

    def _receive(self) -> p.Request:
        return p.read_request(self.connection.receive(self._skip_filtered))

    def _skip_filtered(self) -> None:
        for subscription in self._subscriptions.values():
            subscription.skip_filtered()

    def _answer_counted(self, request: p.Request) -> None:
        began, sent, code = time.monotonic(), self.connection.bytes_sent, None
        self._found_nothing = False
        try:
            self._answer(request)
        except p.BadRequestError as error:
            code = error.code
            raise
        finally:
            seconds, sent = time.monotonic() - began, self.connection.bytes_sent - sent
            self._clients.requests.count(request, seconds, sent, empty=self._found_nothing, error=code)

    def _answer(self, request: p.Request) -> None:
        """Handle a request. A successful acknowledgement or rollback has no reply."""
        if isinstance(request, p.LoginRequest):
            raise p.BadRequestError("this connection is logged in already.")
        if request.destination != self._url.destination:
            # Clients roll back before they subscribe, and would mistake a rejection of that for the next reply.
            if isinstance(request, p.RollbackRequest):
                return
            raise p.BadRequestError(f"this server has only the destination {self._url.destination}.")
        match request:
            case p.SubscribeRequest(_, client, text):
                filter = SubscriptionFilter(text)
                self._subscription(client).subscribe(filter)
                logger.info("%s subscribed to %s as client %d.", self.peer, self._url.cursor, client)
                self.connection.send(p.success())
            case p.UnsubscribeRequest(_, client):
                if self._is_known(client):
                    self._subscription(client).subscribe(None)
                self.connection.send(p.success())
            case p.GetRequest(_, client, size, seconds):
                if not self._is_known(client) or not self._subscription(client).filter:
                    raise p.BadRequestError(f"client {client} should subscribe first.")
                if seconds is not None:
                    seconds = min(seconds, self.connection.timeout)
                batch, entries = self._subscriptions[client].get(size, seconds, self.connection.has_ended)
                self._found_nothing = not entries
                self.connection.send(p.messages(batch, entries))
            case p.AckRequest(_, client, batch) if batch != p.NO_BATCH:
                if client not in self._subscriptions:
                    raise p.BadRequestError(f"batch {batch} was not sent over this connection, so it comes again.")
                self._subscriptions[client].acknowledge(batch)
            case p.RollbackRequest(_, client, batch) if client in self._subscriptions:
                self._subscriptions[client].roll_back(batch)

    def _is_known(self, client: int) -> bool:
        return client in self._subscriptions or self._clients.has_cursor(client)

    def _subscription(self, client: int) -> Subscription:
        if client not in self._subscriptions:
            if self.connection.interrupted:
                raise EOFError
            self._subscriptions[client] = self._clients.take(client, self)
        return self._subscriptions[client]
