"""This sink deletes `cache:TABLE:KEY` from Redis when that row changes. It needs `pip install redis`.

REDIS_URL=redis://localhost tailrace run mysql://user:password@host/shop --to invalidate_cache:Invalidate

A handler would not be safe here: its `after` hook can miss a batch in a crash, and the entry would stay stale.
"""

import os
import re

import redis

from tailrace import Ddl, Events, Row, Sink, UnavailableError


class Invalidate(Sink):
    """Delete the cache entry of each changed row."""

    def open(self) -> None:
        self.redis = redis.Redis.from_url(os.environ.get("REDIS_URL", "redis://localhost"), socket_timeout=10)

    def write(self, events: Events) -> None:
        try:
            if names := {name for row in events.rows() for name in cache_keys(row)}:
                self.redis.unlink(*names)
            for event in events:
                if isinstance(event, Ddl) and event.table and event.sql:
                    self.invalidate_table(event.table)
        except (redis.ConnectionError, redis.TimeoutError) as error:
            raise UnavailableError("Redis is not responding.") from error

    def invalidate_table(self, table: str) -> None:
        """Delete all entries of a table, because a truncate or other DDL may have changed any row."""
        for name in self.redis.scan_iter("cache:" + re.sub(r"[][*?\\]", r"\\\g<0>", table) + ":*"):
            self.redis.unlink(name)

    def close(self) -> None:
        self.redis.close()


def cache_keys(row: Row) -> list[str]:
    """Return the row's cache keys before and after the change. They differ if an update changes the primary key."""
    images = (row.before or {}, (row.before or {}) | (row.after or {}))
    key = row.definition.key
    known = (image for image in images if key and all(name in image for name in key))
    return [":".join(["cache", row.table, *(str(image[name]) for name in key)]) for image in known]
