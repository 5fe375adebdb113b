"""This module defines the states of readers, other actors and the cluster, and the transitions between them."""

from enum import StrEnum


class State(StrEnum):
    """An actor is in one of these states."""

    STOPPED = "STOPPED"
    """It has not started, or it has finished and has no records left."""
    RUNNING = "RUNNING"
    """It is producing records."""
    STOPPING = "STOPPING"
    """It has finished or was told to stop, but some of its records have not been taken."""


class Reason(StrEnum):
    """A reader or a run completes for one of these reasons."""

    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"


TRANSITIONS = {
    State.STOPPED: frozenset({State.RUNNING}),
    State.RUNNING: frozenset({State.STOPPING, State.STOPPED}),
    State.STOPPING: frozenset({State.STOPPED}),
}
