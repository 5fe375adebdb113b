"""Parquet destinations for tests, on disk or in the shared S3 server, and what a reader finds in them."""

from functools import cached_property

KINDS = ("disk", "s3")


def of_kind(kind, folder, environment):
    """An empty destination. The variables that a cluster needs for it are added to `environment`."""
    if kind == "disk":
        return ParquetFiles(f"parquet://{folder}/lake", f"{folder}/lake")
    from tests.support import s3

    server = s3.shared()
    environment.update(server.environment())
    root = f"{server.bucket()}/lake"
    return ParquetFiles(f"parquet+s3://{root}", root, server)


class ParquetFiles:
    """Paths are relative to the destination's root."""

    def __init__(self, url, root, server=None):
        self._url, self.root, self.server = url, root, server

    @cached_property
    def files(self):
        from pyarrow.fs import LocalFileSystem

        return self.server.files if self.server else LocalFileSystem()

    def url(self, options=""):
        return f"{self._url}?{options}".removesuffix("?")

    def paths(self, folder="", suffix=".parquet"):
        """What a glob over the folder and its subfolders finds, in order."""
        from pyarrow.fs import FileSelector

        selector = FileSelector(f"{self.root}/{folder}".removesuffix("/"), allow_not_found=True, recursive=True)
        paths = (each.path for each in self.files.get_file_info(selector) if each.is_file)
        return sorted(path.removeprefix(f"{self.root}/") for path in paths if path.endswith(suffix))

    def read(self, path):
        from pyarrow.parquet import ParquetFile

        with self.files.open_input_file(f"{self.root}/{path}") as file:
            return ParquetFile(file).read()

    def rows(self, folder=""):
        """The rows of all files in the order of their paths, as dicts."""
        return [row for path in self.paths(folder) for row in self.read(path).to_pylist()]

    def events(self, folder=""):
        """The same, with `before` and `after` as in the `tailrace` format."""
        return list(map(_event, self.rows(folder)))


def _event(row):
    def image(values, absent):
        return values and {name: value for name, value in values.items() if name not in (absent or ())}

    own = image({name: value for name, value in row.items() if not name.startswith("_")}, row["_absent"])
    before = own if row["_op"] == "delete" else image(row.get("_before"), row["_before_absent"])
    after = own if row["_op"] in ("insert", "update", "read") else None
    fields = ("seq", "id", "op", "ts", "tx", "file", "pos", "sql", "effects")
    return {name: row[f"_{name}"] for name in fields} | {"before": before, "after": after}
