"""What a store in a state database does beyond the contract in test_stores.py."""

import random
from contextlib import ExitStack, closing

import pytest

from tailrace.actors.store import admin, open_store
from tailrace.actors.store.shared import batches, database
from tailrace.actors.store.shared.database import database_for
from tailrace.actors.store.shared.lease import Lease
from tailrace.actors.store.shared.tables import StateTables
from tailrace.actors.store.shared.url import StateUrl
from tailrace.protocol.errors import TailraceError
from tailrace.protocol.state.store_metadata import StoredBatch
from tests.actors.store.samples import BATCHES, ENTRIES, append, batch, contents, fill, read_all, saved_metadata
from tests.support.cluster import wait_for
from tests.support.errors import raises
from tests.support.proxy import Proxy
from tests.support.states import DATABASES, StateServer, new_state, shared_database, writing

SAVED = saved_metadata(), ENTRIES, BATCHES


class Stream:
    """A stream with the sample's contents, and direct access to its tables."""

    def __init__(self, kind, resources):
        self.place, self._resources = shared_database(kind), resources
        self.state = fill(new_state(kind, None))
        self.url = StateUrl.parse(self.state)
        self._tables = vars(StateTables(database_for(self.url, 1)))

    def sql(self, *statements):
        own = f"name = '{self.url.name}'"
        return self.place.sql(*(each.format(own=own, **self._tables) for each in statements))

    def take_lease(self):
        """As a standby does once the holder's lease has expired."""
        self.sql("UPDATE {leases} SET expires = 0 WHERE {own}")
        with closing(Lease(self.url)) as lease:
            return lease.try_acquire()

    def writer(self, lease=None, proxy=None):
        state = self.place.through(proxy, self.state) if proxy else self.state
        return self._resources.enter_context(open_store(state, write=True, lease=lease or self.take_lease()))


@pytest.fixture(params=DATABASES)
def stream(request):
    with ExitStack() as resources:
        yield Stream(request.param, resources)


def test_an_old_writer_is_fenced_whether_the_new_one_has_a_new_lease_or_the_same(stream):
    lease = stream.take_lease()
    writers = [stream.writer(lease), stream.writer(lease), stream.writer()]
    for old in writers[:2]:
        append(old, metadata := saved_metadata(), b"stale")
        with raises("state.fenced"):
            old.commit(metadata)
    with raises("state.fenced"):
        stream.writer(lease)
    added = append(writers[2], metadata := writers[2].read_metadata())
    writers[2].commit(metadata)
    assert metadata.generation == lease[0] + 1
    assert contents(stream.state, write=False)[2] == [*BATCHES, added]


def test_the_open_transaction_of_a_frozen_writer_does_not_block_the_next_one(stream, monkeypatch):
    monkeypatch.setattr(batches, "_CACHED_BYTES", 0)
    frozen = stream.writer()
    append(frozen, stale := frozen.read_metadata(), b"stale")
    new = stream.writer()
    added = append(new, metadata := new.read_metadata())
    new.commit(metadata)
    for _ in range(2):  # The second try would have a new connection, without the transaction's first part.
        with raises("state.unavailable"):
            frozen.commit(stale)
    assert contents(stream.state, write=False)[2] == [*BATCHES, added]


def test_an_old_writer_does_not_take_the_new_ones_changes_for_damage(stream):
    old = stream.writer()
    old.read_metadata()
    new = stream.writer()
    new.delete_batches(1, 3)
    new.update_entries({"schema": b"altered"})
    new.commit(saved_metadata())
    for read in (old.read_entries, lambda: old.read_batches(1, 3, 0)):
        with raises("state.fenced"):
            read()


def test_a_link_that_fails_at_any_message_of_a_commit_leaves_all_of_it_or_nothing(stream):
    def cut_at_limit(data):
        """The server gets the last message, and the client does not get its answer."""
        left[0] -= 1
        if left[0] == 0:
            proxy.refuse_after(0)
        return data

    outcomes, lease, left = [], stream.take_lease(), [-1]
    with Proxy(stream.place.server, cut_at_limit) as proxy:
        while "answered" not in outcomes:
            proxy.mend()
            store = stream.writer(lease, proxy)
            before = read_all(store)
            added = append(store, metadata := store.read_metadata())
            store.update_entries(entries := {"schema": b"%d" % added.seq})
            left[0] = len(outcomes) + 1
            try:
                store.commit(metadata)
                outcome = "answered"
            except TailraceError as error:
                assert error.code == "state.unavailable"
                outcome = None
            left[0], metadata.generation = -1, 0
            after = read_all(stream.writer(lease))
            assert after == (metadata, entries, [*before[2], added]) or (after == before and not outcome)
            outcomes.append(outcome or ("lost" if after == before else "in doubt"))
    assert outcomes[0] == "lost" and "in doubt" in outcomes


def test_a_writer_goes_on_after_its_idle_connection_was_lost_and_reports_an_outage(stream):
    with Proxy(stream.place.server) as proxy:
        store = stream.writer(proxy=proxy)
        added = append(store, metadata := store.read_metadata())
        proxy.cut()
        store.commit(metadata)
        proxy.refuse()
        with raises("state.unavailable") as caught:
            store.commit(metadata)
    assert not stream.url.password or stream.url.password.decode() not in str(caught.value)
    assert contents(stream.state, write=False)[2] == [*BATCHES, added]


def test_a_commit_that_gets_no_answer_is_an_outage(stream):
    def mute_at_commit(data):
        """The messages are counted, since TLS hides them."""
        left[0] -= 1
        if left[0] == 0:
            proxy.mute()
        return data

    left = [-1]
    with Proxy(stream.place.server, mute_at_commit) as proxy:
        store = stream.writer(proxy=proxy)
        metadata = store.read_metadata()
        store._session.database.timeout = 0.3
        left[0] = 3  # BEGIN, the stream's row, and COMMIT.
        with raises("state.unavailable", "did not answer"):
            store.commit(metadata)
        assert read_all(stream.writer()) == SAVED


def test_a_database_that_lost_a_commit_or_the_lease_is_noticed(stream):
    store = stream.writer(lease := stream.take_lease())
    store.commit(saved_metadata())
    stream.sql("UPDATE {streams} SET commits = commits - 1 WHERE {own}")
    with raises("state.went_back", "--recover"):
        store.commit(saved_metadata())
    stream.sql("UPDATE {leases} SET generation = generation - 1 WHERE {own}")
    with raises("state.went_back", "--recover"):
        stream.writer(lease)


DAMAGE = {
    "UPDATE {batches} SET data = 'x' WHERE seq = 2": "batch 2",
    "UPDATE {batches} SET head = NULL, crc = NULL, size = NULL, data = NULL WHERE seq = 2": "batch 2",
    "UPDATE {batches} SET seq = seq - 1": "batch 1",
    "DELETE FROM {batches} WHERE seq = 3": "batch 3",
    "DROP TABLE {batches}": "_tailrace_batches",
    "UPDATE {entries} SET data = 'x'": "reader state",
    "UPDATE {entries} SET id = 'other'": "reader state",
    "UPDATE {entries} SET data = NULL, crc = NULL": "reader state",
    "DELETE FROM {entries}": "reader state",
    "UPDATE {streams} SET entry_crcs = 1 WHERE {own}": "reader state",
    "UPDATE {streams} SET metadata = 'x' WHERE {own}": "metadata",
    "UPDATE {streams} SET metadata = NULL, crc = NULL WHERE {own}": "metadata",
    "DELETE FROM {streams} WHERE {own}": "metadata",
}


def test_damage_is_detected_and_named_and_a_reset_mends_it(stream):
    for statement, part in DAMAGE.items():
        stream.sql(statement)
        for write in (False, True):
            with raises("state.damaged", part):
                contents(stream.state, write)
        admin.reset(stream.state)
        fill(stream.state)
    assert contents(stream.state) == SAVED


def test_the_batches_before_a_damaged_one_are_still_delivered(stream):
    stream.sql("UPDATE {batches} SET data = 'x' WHERE seq = 3")
    assert stream.writer().read_batches(1, 3, 9999)[1] == [b"1" * 100, b"2" * 100]


@pytest.mark.parametrize("column", ["data", "audience"])
def test_a_cursor_outside_an_audience_needs_either_the_batch_or_its_audience_intact(stream, column):
    with writing(stream.state) as store:
        store.append_batch(stored := batch(4, audience=("a",)))
        store.commit(saved_metadata())
    stream.sql(f"UPDATE {{batches}} SET {column} = 'damaged' WHERE seq = 4")
    found = stream.writer().read_batches(3, 4, 999, ["b"])
    assert list(map(StoredBatch.of, *found)) == [BATCHES[2], stored.without_events()]


def test_streams_in_one_database_share_nothing_even_if_their_names_differ_only_by_case(stream):
    other = fill(stream.state.replace("name=state", "name=STATE"))
    admin.reset(stream.state)
    assert admin.read_metadata(stream.state) is None and contents(other) == SAVED


def test_a_newer_format_is_refused(stream):
    stream.sql("INSERT INTO {format} VALUES (2)")
    try:
        with raises("state.newer_format"):
            open_store(stream.state)
    finally:
        stream.sql("DELETE FROM {format} WHERE format = 2")


def test_freed_batches_give_their_space_back(stream, monkeypatch):
    def size():
        with closing(database_for(stream.url, 10)) as connection:
            return connection._size_of(stream._tables["batches"])

    def is_small():
        store.shrink()  # PostgreSQL keeps the rows while any older transaction of the server is open.
        return size() < 1 << 20

    monkeypatch.setattr(database, "_MIN_SIZE_TO_RECLAIM", 1 << 20)
    store = stream.writer()
    append(store, metadata := store.read_metadata(), random.Random(1).randbytes(3 << 20))
    store.commit(metadata)
    if stream.url.kind == "mysql":
        stream.sql("ANALYZE TABLE {batches}")
    assert size() > 3 << 20
    store.delete_batches(1, 4)
    store.commit(metadata)
    wait_for(is_small)


@pytest.mark.parametrize("kind", DATABASES)
def test_an_account_needs_only_its_own_database_and_a_wrong_login_is_refused(kind, monkeypatch):
    place = StateServer(kind)
    user = f"owner_{place.database}"
    if kind == "postgresql":
        place.sql(f"CREATE ROLE {user} LOGIN PASSWORD 'secret'", f"CREATE SCHEMA own AUTHORIZATION {user}")
    else:
        account = f"{user}@'127.0.0.1'"
        grant = f"GRANT CREATE, SELECT, INSERT, UPDATE, DELETE ON {place.database}.* TO {account}"
        place.sql(f"CREATE USER {account} IDENTIFIED BY 'secret'", grant)
    url = f"{place.url.partition(':')[0]}://{user}:secret@{place.url.rpartition('@')[2]}"
    state = fill(f"{url}?schema=own" if kind == "postgresql" else url)
    monkeypatch.setattr(batches, "_CACHED_BYTES", 0)
    with (
        closing(Lease(StateUrl.parse(state))) as lease,
        open_store(state, write=True, lease=lease.try_acquire()) as old,
    ):
        old.append_batch(batch(4))
        with open_store(state, write=True, lease=lease.try_acquire()) as new:
            assert read_all(new) == SAVED
    for wrong in (url.replace(":secret", ":secret2"), f"{url}_missing"):
        with raises("state.refused") as caught:
            open_store(wrong)
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize("flavour", ["mysql84", "mariadb"])
def test_batches_and_entries_may_be_larger_than_max_allowed_packet(flavour):
    place = StateServer(flavour)
    ((usual,),) = place.sql("SELECT @@global.max_allowed_packet")
    place.sql("SET GLOBAL max_allowed_packet = 65536")
    try:
        entries = {"large": random.Random(1).randbytes(200_000)} | {f"small{n}": b"'" * 100 for n in range(1000)}
        with writing(fill(place.url)) as store:
            added = append(store, metadata := store.read_metadata(), random.Random(2).randbytes(300_000))
            store.update_entries(entries)
            store.commit(metadata)
        assert contents(place.url)[1:] == (ENTRIES | entries, [*BATCHES, added])
    finally:
        place.sql(f"SET GLOBAL max_allowed_packet = {usual}")
