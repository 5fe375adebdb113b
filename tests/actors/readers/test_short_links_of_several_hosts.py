"""With several hosts, a transaction is continued on its own host however long an earlier outage lasted."""

import pytest

from tests.actors.readers.streams import insert_many
from tests.actors.readers.test_outage import TO_FILE, delivered, table_on
from tests.actors.readers.test_short_links import MOST_PER_LINK
from tests.support import servers
from tests.support.proxy import Proxy

ATTEMPTS_PAST_THE_GRACE = 7
"""The waits before the seventh add up to at least 3.15 s."""


@pytest.mark.slow
def test_a_transaction_that_is_larger_than_any_link_lasts_comes_after_a_long_outage(tailrace):
    with table_on(servers.shared()) as db, Proxy(db.server) as first, Proxy(db.server) as second:
        first.most_per_link = MOST_PER_LINK
        second.refuse()
        cluster = tailrace.start(f"mysql://root@127.0.0.1:{first.port},127.0.0.1:{second.port}/{db.name}", *TO_FILE)
        first.refuse()
        insert_many(db, "t", 0, 4000)
        cluster.wait_for(lambda: second.attempts >= ATTEMPTS_PAST_THE_GRACE - 1)
        first.mend()
        delivered(tailrace, cluster, db)
