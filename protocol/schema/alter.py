"""This module parses ALTER TABLE, ALTER SEQUENCE, RENAME TABLE, CREATE INDEX and DROP INDEX into actions."""

from tailrace.protocol.schema import create
from tailrace.protocol.schema.actions import Action, AlterTable, DetachPartition, DropTable, Touch
from tailrace.protocol.schema.alteration import FIRST, Alteration, ColumnChange
from tailrace.protocol.schema.columns import read_column, read_column_name, read_value
from tailrace.protocol.schema.context import Name, UnsupportedDdlError
from tailrace.protocol.schema.create import MAX_COLUMNS, MAX_INDEXES, indexes_of
from tailrace.protocol.schema.dialect import lower
from tailrace.protocol.schema.effects import BRINGS_ROWS, CONVERTS_VALUES, DROPS_ROWS
from tailrace.protocol.schema.indexes import at_index, read_index, read_index_parts
from tailrace.protocol.schema.references import may_be_commented
from tailrace.protocol.schema.tokens import Tokens
from tailrace.protocol.schema.types import read_type

# These clauses keep the definition, and map to their effects on rows. Each comes last, and has commas of its own.
_FINAL_CLAUSES: dict[tuple[str, ...], tuple[str, ...]] = {
    ("PARTITION", "BY"): (),
    ("REMOVE", "PARTITIONING"): (),
    **{(verb, "PARTITION"): () for verb in ("ADD", "COALESCE", "REORGANIZE", "REBUILD", "OPTIMIZE", "ANALYZE")},
    **{(verb, "PARTITION"): () for verb in ("CHECK", "REPAIR")},
    **{(verb, "PARTITION"): (DROPS_ROWS,) for verb in ("DROP", "TRUNCATE", "DISCARD")},
    ("SECONDARY_LOAD",): (),
    ("SECONDARY_UNLOAD",): (),
    ("DISCARD", "TABLESPACE"): (DROPS_ROWS,),
    ("IMPORT", "TABLESPACE"): (BRINGS_ROWS,),
    ("IMPORT", "PARTITION"): (BRINGS_ROWS,),
}
_KEYWORD_CLAUSES = (
    *(("DISABLE", "KEYS"), ("ENABLE", "KEYS"), ("WITH", "VALIDATION"), ("WITHOUT", "VALIDATION"), ("FORCE",)),
    *(("UPGRADE", "PARTITIONING"), ("DEFAULT",)),
)
# These options take one value, and their `=` is optional. An engine's own options always have it.
_OPTIONS = frozenset(
    "ALGORITHM AUTOEXTEND_SIZE AUTO_INCREMENT AVG_ROW_LENGTH CHECKSUM COMMENT COMPRESSION CONNECTION "  # noqa: SIM905
    "DELAY_KEY_WRITE DIRECTORY ENCRYPTION ENGINE_ATTRIBUTE INSERT_METHOD KEY_BLOCK_SIZE LOCK MAX_ROWS MIN_ROWS "
    "PACK_KEYS PAGE_CHECKSUM PASSWORD ROW_FORMAT SECONDARY_ENGINE SECONDARY_ENGINE_ATTRIBUTE "
    "STATS_AUTO_RECALC STATS_PERSISTENT STATS_SAMPLE_PAGES STORAGE TABLESPACE TABLE_CHECKSUM TRANSACTIONAL".split()
)
_NO_REBUILD = ("ENABLE", "DISABLE", "ALGORITHM", "LOCK")
_CONDITIONAL = ("ADD", "DROP", "MODIFY", "ALTER")
"""MariaDB leaves the table unchanged if the IF of such a clause is not met. It does not for CHANGE or RENAME."""


def skip_wait(tokens: Tokens) -> None:
    """Skip MariaDB's WAIT or NOWAIT, which limits the wait for the table's lock."""
    if tokens.accept("WAIT"):
        tokens.take()
    tokens.accept("NOWAIT")


def read_alter_table(tokens: Tokens, *, ignore: bool) -> list[Action]:
    """Parse what follows ALTER TABLE. `ignore` means ALTER IGNORE, which may drop rows."""
    if_exists = tokens.accept("IF", "EXISTS")
    name = tokens.table()
    skip_wait(tokens)
    change = Alteration(tokens.context.dialect, effects=[DROPS_ROWS] * ignore)
    new_name, copies, has_clause, only_renames = name, False, False, True
    while not tokens.at(";"):
        try:
            has_clause |= tokens.word not in ("ALGORITHM", "LOCK") and not _is_conditional(tokens)
            if moves := _read_move(tokens, name):
                return moves
            if tokens.at("RENAME") and tokens.peek(1).word not in ("COLUMN", "INDEX", "KEY"):
                tokens.take()
                tokens.accept_any("TO", "AS", "=")
                new_name = tokens.table()
            else:
                only_renames = False
                copies |= tokens.word == "ALGORITHM" and "COPY" in (tokens.peek(1).word, tokens.peek(2).word)
                change.rebuilds |= tokens.word not in _NO_REBUILD and not _is_conditional(tokens)
                _read_clause(tokens, change)
        except UnsupportedDdlError as error:
            # Only a later RENAME still matters, since it names another table.
            change.unsupported = change.unsupported or str(error)
            tokens.skip_to((",",))
        tokens.accept(",")
        if len(change.columns) > MAX_COLUMNS or len(change.indexes) > MAX_INDEXES:
            change.unsupported = f"it has more than {MAX_COLUMNS:,} columns or {MAX_INDEXES:,} indexes"
    change.rebuilds |= copies and (has_clause or not change.mariadb)  # MariaDB ignores an ALGORITHM that stands alone.
    if new_name != name and not change.dialect.has_data_dictionary:
        # The binlog does not show MariaDB's alter_algorithm, which makes even a plain rename copy until 11.5.
        change.may_lose_keys = not only_renames or (change.mariadb and change.dialect.version < (11, 5))
    return [AlterTable(name, new_name, change, if_exists)]


def _is_conditional(tokens: Tokens) -> bool:
    ahead = [tokens.peek(at).word for at in range(4)]
    return ahead[0] in _CONDITIONAL and "IF" in ahead and ahead[:2] not in (["ALTER", "INDEX"], ["ALTER", "KEY"])


def _read_move(tokens: Tokens, name: Name) -> list[Action]:
    """Parse a clause that moves rows between a partition and a table, if one comes next."""
    if tokens.accept("EXCHANGE", "PARTITION"):
        tokens.name()
        tokens.expect("WITH", "TABLE")
        return [Touch(table, None, (DROPS_ROWS, BRINGS_ROWS)) for table in (name, tokens.table())]
    if tokens.accept("CONVERT", "PARTITION"):
        tokens.name()
        tokens.expect("TO", "TABLE")
        return [Touch(name, None, (DROPS_ROWS,)), DetachPartition(tokens.table(), name)]
    if tokens.accept("CONVERT", "TABLE"):
        return [Touch(name, None, (BRINGS_ROWS,)), DropTable(tokens.table())]
    return []


def _read_clause(tokens: Tokens, change: Alteration) -> None:
    for words, effects in _FINAL_CLAUSES.items():
        if tokens.accept(*words):
            change.effects += effects
            if words[0] == "REORGANIZE" and _lists_values(tokens):
                # The server drops the rows that no new LIST partition takes. It refuses to shrink a RANGE.
                change.effects.append(DROPS_ROWS)
            tokens.skip_to(())
            return
    if tokens.accept("ADD"):
        _read_add(tokens, change)
    elif tokens.accept("DROP"):
        _read_drop(tokens, change)
    elif verb := tokens.accept_any("CHANGE", "MODIFY"):
        tokens.accept("COLUMN")
        if_exists = tokens.accept("IF", "EXISTS")
        old = read_column_name(tokens) if verb == "CHANGE" else None
        _read_column_change(tokens, change, if_exists, old, is_new=False)
    elif tokens.accept("ALTER"):
        _read_alter_column(tokens, change)
    elif tokens.accept("RENAME"):
        renames = change.renamed_columns if tokens.take().word == "COLUMN" else change.renamed_indexes
        tokens.accept("IF", "EXISTS")
        old = lower(tokens.name())
        tokens.expect("TO")
        renames[old] = tokens.name()
    elif tokens.accept("CONVERT", "TO"):
        change.conversion, change.session_db = create.Options(), tokens.context.db
        while tokens.word in ("CHARACTER", "CHAR", "CHARSET", "COLLATE") and change.conversion.accept(tokens):
            pass
    elif tokens.accept("ORDER", "BY"):
        for _ in tokens.comma_separated():
            read_column_name(tokens)
            tokens.accept_any("ASC", "DESC")
    elif tokens.at("SEQUENCE"):
        raise UnsupportedDdlError("it makes a sequence of a table, or a table of a sequence")
    elif not change.options.accept(tokens) and not any(tokens.accept(*words) for words in _KEYWORD_CLAUSES):
        tokens.accept_any("DATA", "INDEX")
        if tokens.word not in _OPTIONS and tokens.peek(1).word != "=":
            raise tokens.unexpected()
        tokens.take()
        tokens.accept("=")
        tokens.skip()


def _lists_values(tokens: Tokens) -> bool:
    """Consume tokens up to VALUES IN, and return whether that was found."""
    while not tokens.at(";") and not tokens.at("VALUES", "IN"):
        tokens.take()
    return not tokens.at(";")


def _read_add(tokens: Tokens, change: Alteration) -> None:
    if tokens.accept("SYSTEM", "VERSIONING"):
        change.options.versioned = True
        return
    if not tokens.accept("COLUMN") and _accept_constraint(tokens, change):
        return
    if_not_exists = tokens.accept("IF", "NOT", "EXISTS")
    is_list = tokens.accept("(")
    while True:
        if not (is_list and _accept_constraint(tokens, change)):
            _read_column_change(tokens, change, if_not_exists, None, is_new=True)
        if not is_list or tokens.accept(")"):
            return
        tokens.expect(",")


def _accept_constraint(tokens: Tokens, change: Alteration) -> bool:
    if at_index(tokens):
        if index := read_index(tokens):
            change.indexes.append(index)
    elif tokens.accept("PERIOD", "FOR") or tokens.accept("PERIOD", "IF", "NOT", "EXISTS", "FOR"):
        change.periods.append(create.read_period(tokens))
    else:
        return False
    return True


def _read_column_change(
    tokens: Tokens, change: Alteration, conditional: bool, old: str | None, *, is_new: bool
) -> None:
    clause = read_column(tokens)
    after = FIRST if tokens.accept("FIRST") else lower(tokens.name()) if tokens.accept("AFTER") else None
    change.rebuilds |= after is not None
    change.columns.append(ColumnChange(clause, None if is_new else lower(old or clause.name), after, conditional))
    change.indexes += (each._replace(if_not_exists=conditional) for each in indexes_of(clause, tokens.context.dialect))


def _read_drop(tokens: Tokens, change: Alteration) -> None:
    if tokens.accept("PRIMARY", "KEY"):
        change.dropped_indexes["primary"] = False
    elif tokens.accept("SYSTEM", "VERSIONING"):
        change.ends_versioning = True
    elif tokens.accept("PERIOD", "FOR") or tokens.accept("PERIOD", "IF", "EXISTS", "FOR"):
        change.dropped_periods.add(lower(tokens.name()))
    else:
        what = (
            "FOREIGN" if tokens.accept("FOREIGN", "KEY") else tokens.accept_any("KEY", "INDEX", "CONSTRAINT", "CHECK")
        )
        tokens.accept("COLUMN")
        if_exists = tokens.accept("IF", "EXISTS")
        name = lower(read_column_name(tokens))
        if what is None:
            change.dropped_columns[name] = if_exists
            tokens.accept_any("RESTRICT", "CASCADE")
        elif what == "CONSTRAINT":
            change.dropped_constraints.add(name)
        elif what == "FOREIGN":
            change.dropped_foreign_keys[name] = if_exists
            change.may_ignore_drops |= may_be_commented(tokens) or not name.isascii()
        elif what != "CHECK":
            change.dropped_indexes[name] = if_exists


def _read_alter_column(tokens: Tokens, change: Alteration) -> None:
    if tokens.accept_any("INDEX", "KEY", "CHECK", "CONSTRAINT"):
        tokens.accept("IF", "EXISTS")
        tokens.name()
        tokens.accept("NOT")
        tokens.take()
        return
    tokens.accept("COLUMN")
    tokens.accept("IF", "EXISTS")
    fields = change.adjusted.setdefault(lower(read_column_name(tokens)), {})
    if tokens.accept("DROP", "DEFAULT"):
        fields["default"] = None
    elif tokens.accept("SET", "DEFAULT"):
        fields["default"] = read_value(tokens)
    elif tokens.accept("SET", "VISIBLE"):
        fields["invisible"] = False
    elif tokens.accept("SET", "MASKING", "POLICY"):
        tokens.name()
    elif not tokens.accept("DROP", "MASKING", "POLICY"):
        tokens.expect("SET", "INVISIBLE")
        fields["invisible"] = True


def read_rename(tokens: Tokens) -> list[Action]:
    """Parse what follows RENAME TABLE."""
    if_exists = tokens.accept("IF", "EXISTS")
    actions: list[Action] = []
    for _ in tokens.comma_separated():
        old = tokens.table()
        skip_wait(tokens)
        tokens.expect("TO")
        actions.append(AlterTable(old, tokens.table(), Alteration(tokens.context.dialect), if_exists))
    if not tokens.at(";"):
        raise tokens.unexpected()
    return actions


def read_create_index(tokens: Tokens, kind: str, *, replaces: bool) -> list[Action]:
    """Parse what follows CREATE ... INDEX."""
    if_not_exists = tokens.accept("IF", "NOT", "EXISTS")
    index = tokens.name()
    using_hash = bool(tokens.accept_any("USING", "TYPE")) and tokens.take().word == "HASH"
    tokens.expect("ON")
    name = tokens.table()
    change = Alteration(tokens.context.dialect, dropped_indexes={lower(index): True} if replaces else {})
    try:
        change.indexes.append(read_index_parts(tokens, kind, index, using_hash)._replace(if_not_exists=if_not_exists))
    except UnsupportedDdlError as error:
        change.unsupported = str(error)
    return [AlterTable(name, name, change)]


def read_drop_index(tokens: Tokens, *, if_exists: bool) -> list[Action]:
    """Parse what follows DROP INDEX [IF EXISTS]."""
    change = Alteration(tokens.context.dialect, dropped_indexes={lower(tokens.name()): if_exists})
    tokens.expect("ON")
    name = tokens.table()
    return [AlterTable(name, name, change)]


def read_alter_sequence(tokens: Tokens) -> Action:
    """Parse what follows ALTER SEQUENCE."""
    if_exists = tokens.accept("IF", "EXISTS")
    name = tokens.table()
    tokens.skip_to(("AS",))
    change = Alteration(tokens.context.dialect, effects=[CONVERTS_VALUES])  # The sequence's row holds its settings.
    if tokens.accept("AS"):
        change.adjusted = dict.fromkeys(create.SEQUENCE_VALUES, create.sequence_fields(read_type(tokens)))
    return AlterTable(name, name, change, if_exists)
