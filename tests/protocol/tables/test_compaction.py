import random

import pytest

from tailrace.protocol.schema.table import Column, Table
from tailrace.protocol.tables.compaction import compactor_for
from tailrace.protocol.tables.partial_images import overlay
from tailrace.protocol.tables.schema_diff import DestinationTable
from tailrace.protocol.tables.values import ABSENT

TABLE = Table("shop", "t", tuple(Column(name, "int") for name in ("id", "a", "b")), ("id",))


@pytest.mark.parametrize("partial", [False, True])
def test_compacted_changes_have_the_same_result_as_the_changes_themselves(partial):
    chance, source, destination = random.Random(1), {}, {}
    compactor = compactor_for(DestinationTable(("", "t"), TABLE), TABLE)
    for _ in range(300):
        for value in range(chance.randrange(12)):
            key, new_key = chance.randrange(6), chance.randrange(6)
            if (before := source.pop(key, None)) is None:
                source[key] = (key, value, chance.random())
                compactor.insert([source[key]])
                continue
            after = chance.choice([None, (key if new_key in source else new_key, value, ABSENT)])
            if after:
                source[after[0]] = overlay(before, after)
            images = [(key, ABSENT, ABSENT), after] if partial else [before, after and source[after[0]]]
            compactor.change(images, partial)
        for changes in compactor.take():
            for (key,), after in changes.updates:
                assert after[0] == key or after[0] not in destination
                destination[after[0]] = overlay(destination.pop(key), after)
            for (key,) in changes.deleted_keys:
                destination.pop(key, None)
            destination.update((row[0], row) for row in (*changes.updated_rows, *changes.rows))
        assert destination == source
