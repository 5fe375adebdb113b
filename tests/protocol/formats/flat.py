"""Stored batches for the tests of Canal's and Maxwell's formats."""

import json
from decimal import Decimal

from tailrace.protocol.batch.format import Batch, Op, Summary
from tailrace.protocol.formats import format_for, split_format
from tailrace.protocol.position import Position
from tailrace.protocol.schema.table import Table
from tailrace.protocol.state.store_metadata import StoredBatch
from tests.protocol.payloads import TIME, payload, rows


def stored(tables, *records, open_rows=0, xid=None):
    position = Position("binlog.000002", 400, rows=open_rows)
    return StoredBatch(7, position, Batch(payload(tables, *records), Summary()), TIME + 5000, xid)


def edited(events):
    return stored([])._replace(batch=events.to_batch())


def with_value(column, value):
    return stored([Table("d", "t", (column,))], rows(Op.INSERT, None, [value]))


def messages(format, batch):
    return format_for(*split_format(format)).messages(batch)


def lines(format, batch):
    text = format_for(*split_format(format)).lines(batch)
    return [json.loads(line, parse_float=Decimal) for line in text.split(b"\n")[:-1]]
