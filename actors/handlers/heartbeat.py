"""TRANSITIONAL: import from `handler` instead."""

from tailrace.actors.handlers.handler import HeartbeatHandler as HeartbeatHandler
