"""With a state database, a run owns its stream while it holds the lease. Otherwise it is a standby."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pykka

from tailrace.actors.runtime.actor import Tell, failure_of
from tailrace.actors.runtime.config import PipelineConfig
from tailrace.actors.runtime.folders import SocketFolder
from tailrace.actors.runtime.scratch import ScratchFolder, lease_expired
from tailrace.actors.store.location import LeaseId
from tailrace.actors.store.shared.keeper import Claim, LeaseKeeper
from tailrace.actors.store.shared.publication import published_status, roles_of
from tailrace.actors.store.shared.source_check import check_apart_from_source
from tailrace.actors.store.shared.url import StateUrl
from tailrace.actors.supervisor.last_run import record_end
from tailrace.actors.supervisor.ownership import Ownership
from tailrace.protocol.lifecycle import Reason
from tailrace.protocol.messages import Failed

logger = logging.getLogger(__name__)

_WENT_BACK, _REFUSED = "state.went_back", "state.refused"
_IN_DOUBT = ("state.fenced", "state.unavailable", "destination.fenced", _WENT_BACK)


class LeaseOwnership(Ownership):
    """The lease of a state database. A run that loses it starts over as a standby."""

    _claim: Claim

    def __init__(self, config: PipelineConfig) -> None:
        self._keeper = LeaseKeeper(StateUrl.parse(config.state), partial(check_apart_from_source, config))
        self._scratch: ScratchFolder | None = None
        self._followed = ""
        """The holder that the log has named last."""
        self._is_acquired = False

    def begin(self, config: PipelineConfig, sockets: SocketFolder) -> PipelineConfig:
        self._remove_scratch()
        self._scratch = ScratchFolder(sockets)
        self._claim = Claim(self._scratch.deadline, sockets.path)
        self._followed, self._is_acquired = "", False
        self._keeper.serve(self._claim)
        return config._replace(scratch=self._scratch.path)

    def attach(self, tell: Tell) -> None:
        def wake() -> None:
            with suppress(pykka.ActorDeadError):
                tell("lease")

        self._claim.wake = wake

    @property
    def is_reachable(self) -> bool:
        return self._claim.is_reachable

    @property
    def lease(self) -> LeaseId | None:
        return self._claim.lease if self._is_acquired else None

    def acquire(self, status: Callable[[], dict[str, Any]]) -> bool:
        claim = self._claim
        if not claim.is_wanted:
            claim.status, claim.is_wanted = status(), True
            self._keeper.hurry()
        if not claim.lease:
            self._follow_holder()
        elif not self._is_acquired:
            self._is_acquired = True
            logger.info("This run holds the lease, with generation %d.", claim.lease[0])
        return self._is_acquired

    def _follow_holder(self) -> None:
        seen = self._keeper.seen
        if (holder := seen.holder) and holder.run != self._keeper.run and not holder.expired:
            if status := published_status(seen):
                self.is_paused = bool(status.get("paused"))
            if holder.run != self._followed:
                self._followed = holder.run
                logger.info("This run is a standby. Process %d on %s holds the lease.", holder.pid, holder.host)

    def announce(self, sockets: SocketFolder) -> None:
        """Each renewal names the sockets."""

    def publish(self, status: Callable[[], dict[str, Any]], *, at_once: bool = False) -> None:
        if self._is_acquired:
            self._claim.status = status()
            self.is_paused = self._claim.status["paused"]
            if at_once:
                self._keeper.hurry()

    def status(self) -> dict[str, Any]:
        role, outage = "holder" if self._is_acquired else "standby", self._keeper.outage
        return {"role": role, **roles_of(self._keeper.seen), "state_error": outage and outage.message}

    @property
    def seconds_left(self) -> float | None:
        return self._claim.deadline.seconds_left if self._is_acquired else None

    def loss(self) -> Failed | None:
        if self._keeper.failure:
            return failure_of(self._keeper.failure)
        if self._claim.is_lost:
            return Failed("another run has taken the lease.", code="state.fenced")
        return failure_of(lease_expired()) if self._claim.lease and self._claim.deadline.has_passed else None

    def is_in_doubt(self, failure: Failed) -> bool:
        return failure.code in _IN_DOUBT or (failure.code == _REFUSED and self._is_acquired)

    def decide(self, failure: Failed) -> Failed | None:
        # To a run that was replaced, its successor's writes look the same as commits that the database has lost.
        # A database that refuses the keeper too is in an outage, which may pass.
        if failure.code in (_WENT_BACK, _REFUSED) and self._keeper.confirm(self._claim):
            record_end(self, Reason.FAILED, failure, has_started=True)
            return failure
        if self._keeper.failure:
            return failure_of(self._keeper.failure)
        self._keeper.end(self._claim, wait=False)
        logger.warning("This run has ended its processes, and starts over as a standby: %s", failure.text)
        return None

    @property
    def is_held(self) -> bool:
        return self._is_acquired and not self._claim.has_ended

    def read_last_run(self) -> bytes | None:
        return self._claim.last_run or self._keeper.seen.last_run

    def save_last_run(self, record: bytes) -> None:
        self._claim.last_run = record

    def release(self) -> None:
        if self._scratch:
            self._keeper.end(self._claim, wait=True)

    def close(self) -> None:
        self.release()
        self._keeper.close()
        self._remove_scratch()

    def _remove_scratch(self) -> None:
        if self._scratch:
            self._scratch.remove()
        self._scratch = None
