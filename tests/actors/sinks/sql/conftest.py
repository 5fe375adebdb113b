from tests.actors.sinks.sql.writers import copy  # noqa: F401
