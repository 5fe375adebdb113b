"""TRANSITIONAL: import from `handler` instead."""

from tailrace.actors.handlers.handler import PrometheusHandler as PrometheusHandler
