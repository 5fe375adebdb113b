from tests.actors.sinks.sql.children import children  # noqa: F401
from tests.actors.sinks.sql.writers import copy  # noqa: F401
