"""The conformance suite on Iceberg, in a folder."""

import shutil

import pytest
from pyiceberg.exceptions import NoSuchTableError

from tailrace.testing import TableDestinationSuite
from tests.conformance.support import OnSharedSource
from tests.support.iceberg import Iceberg

pytestmark = pytest.mark.slow


class TestIceberg(OnSharedSource, TableDestinationSuite):
    remote = False

    def create(self):
        self.lake = Iceberg(self.folder)
        return self.lake.url

    def rows(self, table):
        try:
            rows = self.lake.arrow(self.database, table)
        except NoSuchTableError:
            return None
        return rows.select([name for name in rows.column_names if name != "_tailrace_row"]).to_pylist()

    def back_up(self):
        backup = shutil.copytree(self.lake.folder, self.folder / "backup")

        def restore():
            self.lake.catalog.close()
            shutil.rmtree(self.lake.folder)
            shutil.copytree(backup, self.lake.folder)

        return restore
