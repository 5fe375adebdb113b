"""The conformance suite on ClickHouse."""

import pytest

from tailrace.testing import TableDestinationSuite
from tests.conformance.support import BehindProxy
from tests.support import clickhouse

pytestmark = pytest.mark.slow


class TestClickHouse(BehindProxy, TableDestinationSuite):
    def create(self):
        self.server = clickhouse.shared()
        self.name = self.server.database()
        return f"clickhouse://default:{clickhouse.PASSWORD}@{self.proxied(self.server)}/{self.name}"

    def rows(self, table):
        try:
            return self.server.dicts(f"SELECT * FROM {self.name}.{table}")
        except clickhouse.QueryError as error:
            assert "UNKNOWN_TABLE" in str(error)
            return None

    def back_up(self):
        backup = f"{self.name}_backup"
        self.server.sql(f"CREATE DATABASE {backup}")
        tables = f"SELECT name, engine, create_table_query FROM system.tables WHERE database = '{self.name}'"
        found = self.server.sql(f"{tables} ORDER BY engine = 'View'")
        for name in (name for name, engine, _ in found if engine == "ReplacingMergeTree"):
            self.server.sql(f"CREATE TABLE {backup}.{name} CLONE AS {self.name}.{name}")

        def restore():
            self.server.sql(f"DROP DATABASE {self.name}", f"CREATE DATABASE {self.name}")
            for name, engine, definition in found:
                self.server.sql(definition)
                if engine == "ReplacingMergeTree":
                    self.server.sql(f"INSERT INTO {self.name}.{name} SELECT * FROM {backup}.{name}")

        return restore
