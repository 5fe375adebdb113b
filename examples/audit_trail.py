"""This handler turns each change into a row of `audit.trail`, with the old and new value of each changed column.

tailrace run mysql://user:password@host/shop --handler audit_trail:AuditTrail --to sqlite:///audit.db

The handler only builds the rows. The destination writes them, so each is written exactly once.
"""

from collections.abc import Iterator

from tailrace import Ddl, Event, Events, Handler, Row


class AuditTrail(Handler):
    """Replace each row change and DDL statement with an audit row."""

    def before(self, events: Events) -> Iterator[Event]:
        for event in events:
            if isinstance(event, Row):
                old, new = event.before or {}, event.after or {}
                names = [name for name in new or old if name not in old or name not in new or old[name] != new[name]]
                changes = {name: {"old": old.get(name), "new": new.get(name)} for name in names}
                yield audit_row(event, {"key": event.key, "changes": changes})
            elif not isinstance(event, Ddl):
                yield event
            elif event.sql:
                yield audit_row(event, {"sql": event.sql})


def audit_row(event: Row | Ddl, detail: dict[str, object]) -> Row:
    """Return the audit row for an event. Its key is the event's id."""
    source = ".".join(filter(None, (event.db, event.table)))
    after = {"id": event.id, "at": event.ts, "source": source, "op": event.op, "detail": detail}
    return Row(db="audit", table="trail", key={"id": event.id}, after=after, id=event.id, tx=event.tx, time=event.time)
