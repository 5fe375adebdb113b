"""The runs into OpenSearch, beside a bare bulk load of the same documents."""

import json
import time
from contextlib import closing
from http.client import HTTPConnection

from benchmarks import checks, runs
from benchmarks.measure import Cost, median
from tests.support import opensearch

JAVA = ("java", "-Xms2g", "-Xmx2g", "-XX:+UseG1GC")
_REQUEST_ROWS = 10_000
"""About 4 MB, as in Tailrace's requests."""


def into(workload, server, prefix, *, snapshot=False):
    """Run Tailrace into a new prefix. The source gives what the result must be."""
    with runs.scratch() as folder:
        cost = runs.to_the_end(folder, workload, "--to", server.url(prefix), snapshot=snapshot)
    (wanted,) = workload.db.sql("SELECT count(*), sum(id), sum(quantity) FROM orders")
    sums = {name: {"sum": {"field": name}} for name in ("id", "quantity")}
    search = {"size": 0, "track_total_hits": True, "aggs": sums}
    reply = server.call("POST", f"/{prefix}.{workload.db.name}.orders/_search", search)
    found = (reply["hits"]["total"]["value"], *(reply["aggregations"][name]["value"] for name in sums))
    checks.require(found == wanted, f"the destination has {found}, not {wanted}")
    return cost


def requests_for(server, alias):
    """Return the mappings of an index, and the bodies of the bulk requests that load its documents."""
    lines = [
        f'{{"index":{{"_id":"{hit["_id"]}"}}}}\n{json.dumps(hit["_source"], ensure_ascii=False, separators=",:")}\n'
        for hit in server.each_hit(alias)
    ]
    bodies = ["".join(lines[at : at + _REQUEST_ROWS]).encode() for at in range(0, len(lines), _REQUEST_ROWS)]
    return {"properties": server.fields(alias)}, bodies


def bare_bulk_load(server, mappings, bodies):
    """Send requests that are ready in memory to a new index, one after the other, and refresh it."""
    server.call("PUT", "/bare", {"mappings": mappings})
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
        began = time.monotonic()
        for body in bodies:
            connection.request("POST", "/bare/_bulk?filter_path=errors", body, {"Content-Type": "application/x-ndjson"})
            checks.require(json.load(connection.getresponse()) == {"errors": False}, "a document was refused")
        server.call("POST", "/bare/_refresh")
        seconds = time.monotonic() - began
    server.call("DELETE", "/bare")
    return Cost(round(seconds, 2), 0, 0)


def side_by_side(bench, group, workload, *, snapshot=False):
    """The two run by turns. A first run, which is not counted, gives the documents and warms the server up."""
    with opensearch.OpenSearch(JAVA) as server:
        into(workload, server, "copy", snapshot=snapshot)
        requests, rounds = requests_for(server, f"copy.{workload.db.name}.orders"), []
        for _ in range(bench.options.runs):
            server.delete("copy")
            rounds.append((bare_bulk_load(server, *requests), into(workload, server, "copy", snapshot=snapshot)))
    bare, cost = (median(each) for each in zip(*rounds, strict=True))
    bench.record(group, "a bare bulk load into OpenSearch", bare, " ")
    bench.record(group, "Tailrace into OpenSearch", cost, f"{bare.seconds / cost.seconds:5.0%} of its speed")
