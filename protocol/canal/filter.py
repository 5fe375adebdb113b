"""A subscription's filter: regular expressions over `db.table`, joined by commas, as in AviaterRegexFilter."""

from collections.abc import Callable
from functools import lru_cache

import re2  # type: ignore[import-untyped]

from tailrace.protocol.batch.events import Ddl, Events
from tailrace.protocol.batch.format import Batch, RecordType
from tailrace.protocol.canal.packets import BadRequestError
from tailrace.protocol.formats.canal.format import TextRecord

MAX_FILTER_BYTES = 32 << 10
_MAX_MEMORY = 2 << 20


class SubscriptionFilter:
    """A compiled filter. The patterns come from the network, so RE2 runs them, in linear time and bounded memory."""

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text.encode()) > MAX_FILTER_BYTES:
            raise BadRequestError(f"the filter is longer than {MAX_FILTER_BYTES} bytes.")
        options = re2.Options()
        options.case_sensitive, options.dot_nl, options.never_capture = False, True, True
        options.log_errors, options.max_mem = False, _MAX_MEMORY
        patterns = [f"(?:{pattern.strip()})" for pattern in text.split(",") if pattern.strip()]
        try:
            compiled = re2.compile("|".join(patterns) or ".*", options)
        except re2.error as error:
            why = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
            raise BadRequestError(
                f"the filter cannot be used ({why[:200]}). It takes regular expressions without look-around or "
                r"back-references, joined by commas, such as shop\..*,crm\.users"
            ) from None
        finally:
            re2.purge()
        self._matches = lru_cache(4096)(lambda name: compiled.fullmatch(name) is not None)

    def wants(self, record: TextRecord) -> bool:
        """Return whether the client gets this record. A record without a table goes to every client."""
        return not record.table or self._matches(f"{record.db}.{record.table}")

    def within(self, batch: Batch) -> Callable[[TextRecord], bool]:
        """Return `wants` for this batch. A statement's one entry is wanted if any old or new name of its tables is."""
        statements = set()
        for event in Events.from_batch(batch) if batch.summary.ddl else ():
            if isinstance(event, Ddl) and event.table:
                names = [(event.db, event.table), event.outcome and event.outcome.renamed_from]
                if any(self._matches(f"{name[0]}.{name[1]}") for name in names if name):
                    statements.add((event.tx, event.pos))
        return lambda record: (
            self.wants(record) or (record.kind == RecordType.DDL and (record.tx, record.pos) in statements)
        )
