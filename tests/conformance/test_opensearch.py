"""The conformance suite on OpenSearch."""

import json

import pytest

from tailrace.testing import TableDestinationSuite
from tests.conformance.support import BehindProxy
from tests.support import opensearch

pytestmark = pytest.mark.slow


class TestOpenSearch(BehindProxy, TableDestinationSuite):
    keyless_tables = False

    def create(self):
        self.server = opensearch.shared()
        self.prefix = self.server.prefix()
        self.stack.callback(self.server.delete, self.prefix)
        return f"opensearch://{self.proxied(self.server)}/{self.prefix}?timeout=2s"

    def rows(self, table):
        return self.server.rows(f"{self.prefix}.{self.database}.{table}")

    def back_up(self):
        indexes = self.server.call("GET", f"/{self.prefix}.*")
        hits = {name: self.server.hits(name) for name in indexes}

        def restore():
            self.server.delete(self.prefix)
            for name, index in indexes.items():
                self.server.call("PUT", f"/{name}", {part: index[part] for part in ("aliases", "mappings")})
                for hit in hits[name]:
                    path = f"/{name}/_doc/{hit['_id']}?version_type=external&version={hit['_version']}"
                    self.server.call("PUT", path, json.dumps(hit["_source"]).encode())

        return restore
