"""The cases of the schema change and transaction topics that real Debezium has no answer for."""

import json

import pytest

from tailrace import Begin, Commit, Ddl, Events, Row
from tailrace.protocol.formats import format_for, split_format
from tailrace.protocol.schema.outcome import DdlOutcome
from tailrace.protocol.schema.table import Column, Table
from tailrace.testing import configured, insert, run, transaction, truncate
from tests.protocol.formats.flat import edited
from tests.support.errors import raises

TRANSACTIONS = "debezium?provide.transaction.metadata=true"
SCHEMA_CHANGES = "debezium?include.schema.changes=true"


def format_of(text):
    return format_for(*split_format(text))


def values(format, *events):
    return [json.loads(each.value) for each in format.messages(edited(Events(events)))]


def row(tx):
    return Row(op="insert", db="s", table="t", after={"id": 1}, tx=tx, id=f"{tx}:0")


@pytest.mark.parametrize(
    "option",
    [
        *("heartbeat.interval.ms=-1", "heartbeat.interval.ms=1s", "heartbeat.interval.ms=", "topic.transaction=a/b"),
        *("topic.heartbeat.prefix={db}", "topic.heartbeat.name=", "include.schema.changes=1"),
    ],
)
def test_a_wrong_value_is_refused(option):
    with raises("format.invalid_option"):
        format_of(f"debezium?{option}")


def test_lines_are_the_same_with_the_options():
    batch = edited(transaction(insert("s.t", {"id": 1}), Ddl(db="s", table="t", sql="ALTER TABLE t FORCE")))
    with_options = format_of(f"{TRANSACTIONS}&include.schema.changes=true&heartbeat.interval.ms=1")
    assert with_options.lines(batch) == format_of("debezium").lines(batch) != b""


def test_a_transaction_without_its_begin_gets_no_counts_and_one_warning(caplog):
    seen = values(format_of(TRANSACTIONS), row("a:1"), Commit(tx="a:1"), row("a:2"))
    assert [each["transaction"] for each in seen] == [None, None]
    assert len(caplog.messages) == 1 and "a:1" in caplog.text


def test_a_transaction_that_is_cut_short_gets_no_end():
    format = format_of(TRANSACTIONS)
    seen = values(format, Begin(tx="a:1"), row("a:1")) + values(format, Begin(tx="a:2"), Commit(tx="a:2"))
    assert [(each["status"], each["id"], each["event_count"]) for each in seen if "status" in each] == [
        ("BEGIN", "a:1", None),
        ("BEGIN", "a:2", None),
        ("END", "a:2", 0),
    ]
    assert format.state == ""


def test_a_batch_that_failed_at_the_registry_is_not_counted_twice():
    format, failures = format_of(f"{TRANSACTIONS}&key.serializer=avro"), [OSError()]

    def schema_id(request):
        if request.table == "keyed" and failures:
            raise failures.pop()
        return 1

    format.schema_id = schema_id
    keyed = Row(op="insert", db="s", table="keyed", key={"id": 1}, after={"id": 1}, tx="a:1", id="a:1:5")
    values(format, Begin(tx="a:1"), row("a:1"))
    with pytest.raises(OSError):
        values(format, row("a:1"), keyed, Commit(tx="a:1"))
    assert values(format, row("a:1"), keyed, Commit(tx="a:1"))[-1]["event_count"] == 3


@pytest.mark.parametrize("state", ['{"version": 2, "transaction": {"tx": "a", "id": "a"}}', '{"version": 1', "[]"])
def test_counts_in_an_unknown_form_are_refused_until_a_run_without_the_option_discards_them(state):
    format, plain = format_of(TRANSACTIONS), format_of("debezium")
    format.state = plain.state = state
    with raises("format.unknown_state"):
        values(format, row("a:1"))
    assert format.state == state
    assert values(plain, row("a:1")) and plain.state == ""


def test_a_shard_never_drops_its_merged_table():
    start = Ddl(db="s", table="t1", sql="", outcome=DdlOutcome(insert("s.t1", {"id": 1}).definition))
    dropped = Ddl(db="s", table="t2", sql="DROP TABLE t2", outcome=DdlOutcome(exists=False))
    merge = configured('handler = [{use = "merge", tables = "s.t?", to = "s.all"}]')
    events = [each for ddl in (start, truncate("s.t1"), dropped) for each in run(merge, transaction(ddl))]
    (created,) = [value for each in events for value in values(format_of(SCHEMA_CHANGES), each)]
    assert created["ddl"].startswith("CREATE TABLE IF NOT EXISTS `all`")
    assert created["tableChanges"][0]["table"]["primaryKeyColumnNames"] == ["_shard", "id"]


def test_a_mask_of_debeziums_hides_the_default_and_the_labels():
    columns = Column("mail", "varchar", length=9, default="'secret'"), Column("kind", "enum", labels=("secret",))
    outcome = DdlOutcome(Table("s", "t", columns))
    mask = configured("""handler = [{use = "debezium-columns", rules = [{mask = 3, columns = ['s\\.t\\..*']}]}]""")
    for sql in ("", "CREATE TABLE t (mail VARCHAR(9) DEFAULT 'secret', kind ENUM('secret'))"):
        events = run(mask, transaction(Ddl(db="s", table="t", sql=sql, outcome=outcome)))
        (seen,) = values(format_of(SCHEMA_CHANGES), *events)
        assert len(seen["tableChanges"][0]["table"]["columns"]) == 2 and "secret" not in json.dumps(seen)


def test_the_cut_over_of_an_online_schema_change_is_one_message():
    table, sql = insert("s.t", {"id": 1}).definition, "RENAME TABLE t TO _t_del, _t_gho TO t"
    outcomes = {
        "_t_del": DdlOutcome(table),
        "t": DdlOutcome(table, sources=("id",)),
        "_t_gho": DdlOutcome(exists=False),
    }
    events = transaction(*(Ddl(db="s", table=name, sql=sql, outcome=each) for name, each in outcomes.items()))
    (seen,) = values(format_of(SCHEMA_CHANGES), *events)
    assert (seen["ddl"], set(seen["source"]["table"].split(","))) == (sql, set(outcomes))
    assert [each["type"] for each in seen["tableChanges"]] == ["CREATE", "ALTER", "DROP"]


def test_a_table_with_an_unknown_definition_has_its_statement_and_no_description():
    ddl = Ddl(db="s", table="t", sql="-- why\nALTER TABLE t ADD a INT", outcome=DdlOutcome())
    (seen,) = values(format_of(SCHEMA_CHANGES), *transaction(ddl))
    assert (seen["ddl"], seen["tableChanges"]) == ("ALTER TABLE t ADD a INT", [])
