"""A thread of each run waits for the lease and then renews it, so that the supervisor never waits for the database."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tailrace.actors.runtime.scratch import LeaseDeadline, lease_clock
from tailrace.actors.store.location import LeaseId
from tailrace.actors.store.shared.database import StateUnavailableError
from tailrace.actors.store.shared.lease import Lease, LeaseState
from tailrace.actors.store.shared.publication import publication_of
from tailrace.actors.store.shared.url import StateUrl
from tailrace.protocol.errors import TailraceError, state_went_back

logger = logging.getLogger(__name__)

_RENEWALS_PER_LEASE = 5
_USABLE_SHARE = 0.8
"""The holder stops after this share of the lease. The rest allows for a write under way, and for clocks that drift."""
_MAX_RENEWAL_INTERVAL = 1.0
_POLL_INTERVAL = 0.2
_RELEASE_TIMEOUT = 5.0


@dataclass
class Claim:
    """One supervisor's claim on the lease. It is granted at most once. `wake` is called when the keeper changes it."""

    deadline: LeaseDeadline
    sockets: str
    wake: Callable[[], object] = lambda: None
    is_wanted: bool = False
    """The supervisor's processes are ready."""
    status: dict[str, Any] | None = None
    last_run: bytes | None = None
    """The record of this run's end, once it has one."""
    has_ended: bool = False

    # Only the keeper sets these.
    is_reachable: bool = False
    lease: LeaseId | None = None
    renewed_at: float = 0.0
    """When the last successful renewal was sent."""
    is_lost: bool = False
    is_released: bool = False


def renewal_interval(url: StateUrl) -> float:
    """Return the seconds between a holder's renewals."""
    return min(url.lease / _RENEWALS_PER_LEASE, _MAX_RENEWAL_INTERVAL)


class LeaseKeeper:
    """Serves one claim at a time. `check` runs on its thread before anything is written, and may refuse the database.

    Other threads only read the public attributes, each of which is replaced whole.
    """

    def __init__(self, url: StateUrl, check: Callable[[], object]) -> None:
        self.url = url
        self.seen = LeaseState()
        """What the database said last."""
        self.outage: TailraceError | None = None
        self.failure: BaseException | None = None
        """What has ended the keeper, and must end the run."""
        self._check: Callable[[], object] | None = check
        self._lease = Lease(url)
        self._claim: Claim | None = None
        self._has_written = False
        self._announced_at = 0.0
        self._is_closed = False
        self._is_due = threading.Event()
        self._stepped = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)

    @property
    def run(self) -> str:
        """The id of this run."""
        return self._lease.run

    def serve(self, claim: Claim) -> None:
        """Serve this claim, once the earlier one is released."""
        self._claim = claim
        if not self._thread.ident:
            self._thread.start()
        self.hurry()

    def hurry(self) -> None:
        """Take the next step at once, because the claim has changed."""
        self._is_due.set()

    def confirm(self, claim: Claim) -> bool:
        """Return whether the next renewal succeeds, which proves that no other run took over."""
        since = lease_clock()
        with self._stepped:
            self.hurry()
            self._stepped.wait_for(
                lambda: claim.renewed_at > since or claim.is_lost or self.outage or self.failure, self.url.lease
            )
        return claim.renewed_at > since

    def end(self, claim: Claim, *, wait: bool) -> None:
        """Give the claim up. Without an answer from the database, its lease expires by itself."""
        if claim.has_ended:
            return
        claim.has_ended = True
        claim.deadline.expire()
        with self._stepped:
            self.hurry()
            if wait and claim.is_wanted:
                self._stepped.wait_for(lambda: claim.is_released or self.outage or self.failure, _RELEASE_TIMEOUT)

    def close(self) -> None:
        """Let the thread end."""
        self._is_closed = True
        self.hurry()

    def _run(self) -> None:
        claim = self._claim
        with closing(self._lease):
            while claim and not (self._is_closed or self.failure):
                self._is_due.clear()
                began, pause = lease_clock(), _POLL_INTERVAL
                try:
                    if claim.has_ended and not claim.is_released:
                        self._release(claim)
                    if claim.has_ended:
                        claim = self._claim or claim
                    if not claim.has_ended:
                        pause = self._step(claim)
                        self._end_outage()
                except Exception as error:
                    self._on_error(error)
                with self._stepped:
                    self._stepped.notify_all()
                (self._claim or claim).wake()
                self._is_due.wait(began + pause - lease_clock())

    def _step(self, claim: Claim) -> float:
        """Do what the claim needs next, and return the seconds until the next step."""
        if self._check:
            self._check()
            self._check = None
        if not claim.lease:
            self._read()
            claim.is_reachable = True
            if claim.is_wanted:
                self._compete(claim)
        elif not claim.is_lost:
            self._renew(claim)
            self._read()
        return renewal_interval(self.url) if claim.lease else _POLL_INTERVAL

    def _compete(self, claim: Claim) -> None:
        holder = self.seen.holder
        if holder is None or holder.expired or holder.run == self.run:
            lease, self._has_written = self._lease.try_acquire(), True
            if lease:
                self.seen = self.seen._replace(generation=lease[0], holder=None)
                self._announced_at = 0.0
                if self._renew(claim):
                    claim.lease = lease
                    self.hurry()
        elif lease_clock() > self._announced_at + renewal_interval(self.url):
            self._lease.announce_standby()
            self._announced_at, self._has_written = lease_clock(), True

    def _renew(self, claim: Claim) -> bool:
        """The database starts the new lease after this sent the request, so the deadline always comes first."""
        sent = lease_clock()
        if not self._lease.renew(publication_of(claim.status), claim.sockets, claim.last_run):
            claim.is_lost = bool(claim.lease)
            claim.deadline.expire()
            return False
        claim.renewed_at = sent
        claim.deadline.extend(sent + _USABLE_SHARE * self.url.lease)
        return True

    def _read(self) -> None:
        """The generation and the count of commits only rise, so a lower one shows that the database lost commits."""
        known, found = self.seen, self._lease.read()
        pairs = {"generation": (found.generation, known.generation), "commit": (found.commits, known.commits)}
        for what, (now, before) in pairs.items():
            if now < before:
                raise state_went_back(str(self.url), f"it is at {what} {now}, and this run has seen {what} {before}")
        self.seen = found

    def _release(self, claim: Claim) -> None:
        self._lease.release(claim.last_run)
        self._announced_at = 0.0
        claim.is_released = True

    def _on_error(self, error: Exception) -> None:
        """A refusal after the first write may pass, as when a failover leaves the server read-only for a while."""
        is_passing = isinstance(error, TailraceError) and error.code == "state.refused" and self._has_written
        if not isinstance(error, TailraceError) or not (is_passing or isinstance(error, StateUnavailableError)):
            self.failure = error
            return
        if not self.outage:
            logger.warning("The run waits, and nothing is lost: %s", error.message)
        self.outage = error

    def _end_outage(self) -> None:
        if self.outage:
            logger.info("The state database is available again.")
        self.outage = None
