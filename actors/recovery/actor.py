"""The main actor of the recovery process."""

import logging
from typing import Any

from tailrace.actors.recovery.assessment import assess
from tailrace.actors.recovery.rebuild import rebuild
from tailrace.actors.runtime.actor import Actor
from tailrace.actors.runtime.context import ProcessContext
from tailrace.actors.store import open_store
from tailrace.actors.store.location import LeaseId, locate
from tailrace.actors.store.opening import check_origin
from tailrace.protocol import messages as m
from tailrace.protocol.lifecycle import Reason

logger = logging.getLogger(__name__)


class RecoveryActor(Actor):
    """Does all its work on `Start`, when the run has the lock or the lease. It writes to no destination.

    The state is replaced last. If the process is killed at any point, another recovery gives the same stream.
    """

    def __init__(self, context: ProcessContext) -> None:
        super().__init__(context.supervisor)
        self._config = context.config

    def prepare(self) -> None:
        self.parent.tell(m.Ready())

    def handle(self, message: Any) -> None:
        if isinstance(message, m.Start):
            self._recover(message.lease)
            self.parent.tell(m.Done(Reason.FINISHED))

    def _recover(self, lease: LeaseId | None) -> None:
        location, found = locate(self._config.state), assess(self._config)
        if found.saved:
            check_origin(self._config, found.saved.metadata)
        if not found.problem:
            logger.info("The state in %s matches every destination, so --recover changes nothing.", location.name)
            return
        logger.info("Rebuilding the state in %s from the destinations' checkpoints: %s.", location.name, found.problem)
        metadata, reader_state = rebuild(self._config, found)
        location.clear(lease)
        with open_store(self._config.state, write=True, lease=lease) as store:
            store.update_entries(dict(reader_state))
            store.commit(metadata)
