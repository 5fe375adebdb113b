from tests.actors.sinks.iceberg.lakes import lake  # noqa: F401
