"""Decides which of the source's tables are compared with which of the destination's."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from tailrace.protocol.schema.context import Name
from tailrace.protocol.table_filter import TableFilter
from tailrace.verify.chain import HandlerChain, TablePath


class TableGroup(NamedTuple):
    """Source tables, and the destination's tables that their rows go to, by the names that the handlers give them."""

    sources: Mapping[Name, TablePath]
    targets: tuple[Name, ...]
    is_predictable: bool = True
    """If not, the rows decide where they go, and `targets` are only the tables that they are likely to reach."""
    incomplete: tuple[Name, ...] = ()
    """The targets that may also get rows from tables that `--tables` leaves out."""

    @property
    def name(self) -> Name:
        """The table that stands for the group in messages."""
        return self.targets[0] if self.is_predictable else next(iter(self.sources))


def group_tables(
    chain: HandlerChain,
    in_source: Collection[Name],
    shadows: Collection[Name],
    in_destination: Collection[Name],
    wanted: TableFilter,
    captured: TableFilter | None,
) -> list[TableGroup]:
    """Return the groups for the `wanted` tables. `captured` are those that the stream reads, if that is known."""
    paths = {name: chain.path_of(name) for name in sorted(in_source) if name not in shadows}
    # A destination creates no shadow table, but it keeps up a table that it had before that looked like one.
    unknown = set(in_destination) - {path.target for path in paths.values()}
    paths |= {name: path for name in sorted(shadows) if (path := chain.path_of(name)).target in unknown}
    chosen = {name: path for name, path in paths.items() if wanted.captures(*name)}
    others = {name: path for name, path in paths.items() if name not in chosen}
    left_out = {name: path for name, path in others.items() if captured is None or captured.captures(*name)}
    targets = {path.target for path in chosen.values() if path.target}
    # A merged table is compared with all of its shards.
    shards = {name: path for name, path in left_out.items() if path.target in targets}
    incomplete = {path.target for path in shards.values()} if captured is None else set()
    chosen |= shards if captured else {}

    # No source table has the name of these. If the handlers may have named one, no pattern need match it.
    claimed, has_all = {path.target for path in paths.values()}, bool(chain) and not left_out
    unclaimed = [name for name in in_destination if name not in claimed and (has_all or wanted.captures(*name))]

    by_target: defaultdict[Name, dict[Name, TablePath]] = defaultdict(dict)
    for name, path in chosen.items():
        if path.is_predictable and path.target:
            by_target[path.target][name] = path
    groups = [TableGroup(sources, (name,), True, (name,) * (name in incomplete)) for name, sources in by_target.items()]
    routed = {name: path for name, path in chosen.items() if not path.is_predictable}
    reachable = {name for name in unclaimed if any(chain.may_reach(source, name) for source in routed)}
    groups += [TableGroup({}, (name,)) for name in unclaimed if name not in reachable]
    if routed:
        likely = tuple(sorted({*reachable, *(path.target for path in routed.values() if path.target)}))
        is_narrowed = any(not path.is_predictable for path in left_out.values())
        partly = tuple(name for name in in_destination if name in incomplete or (is_narrowed and name not in targets))
        groups.append(TableGroup(routed, likely, False, partly))
    return sorted(groups, key=lambda group: (not group.is_predictable, group.targets))
