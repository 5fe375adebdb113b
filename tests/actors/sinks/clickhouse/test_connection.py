"""The URL, the login, and servers that are not as Tailrace needs them."""

import io
import re
import subprocess
from contextlib import closing

import pytest
import urllib3

from tailrace.actors.sinks.base import UnavailableError
from tailrace.actors.sinks.clickhouse.url import ClickHouseUrl
from tests.actors.sinks.clickhouse.writers import Writer, rows
from tests.actors.sinks.sql.writers import schema
from tests.support import clickhouse
from tests.support.errors import raises
from tests.support.proxy import Proxy

TABLE = schema(id="int", v="text")


def through(proxy, replica):
    return replica.url.replace(f":{replica.server.port}", f":{proxy.port}")


@pytest.mark.parametrize(
    ("url", "cursor"),
    [
        ("clickhouse://Host", "clickhouse://host:8123"),
        ("clickhouses://me:s3/cret@host/a%20b?settings.*=a='x,y'", "clickhouse://host:8443/a%20b"),
        ("clickhouse://[::1]:9/?partition-by.a.b=(x % 4, ')')", "clickhouse://[::1]:9"),
    ],
)
def test_a_cursor_is_named_by_the_server_and_the_database(url, cursor):
    assert str(ClickHouseUrl.parse(url)) == cursor


@pytest.mark.parametrize(
    ("rest", "code"),
    [
        ("/a/b", "destination.invalid_url"),
        (":0", "destination.invalid_url"),
        ("?s3cret=1", "destination.unknown_option"),
        ("?indexes=true", "destination.unknown_option"),
        *(
            (f"?{option}", "destination.invalid_option")
            for option in (
                "ssl-ca=ca.pem",
                "password-file=secret",
                "zero-dates=clamp",
                "partition-by.orders=a",
                "partition-by.*=",
                "partition-by.*=a) TTL (b",
                "partition-by.*=a -- b",
                "partition-by.*=_version % 2",
                "settings.*=a",
                "settings.*=a=1 TTL b",
                "settings.*=clean_deleted_rows='Always'",
            )
        ),
    ],
)
def test_a_wrong_url_is_refused_without_its_password(rest, code):
    with raises(code) as caught:
        ClickHouseUrl.parse(f"clickhouse://me:s3cret@host{rest}")
    assert "s3cret" not in str(caught.value)


def test_a_password_may_be_in_a_file_and_a_wrong_one_is_not_shown(replica, opened, tmp_path):
    with raises("clickhouse.login_failed") as caught:
        opened(url=replica.url.replace(clickhouse.PASSWORD, "wrong-s3cret"))
    assert "s3cret" not in str(caught.value)
    (tmp_path / "secret").write_text(clickhouse.PASSWORD + "\n")
    opened(url=replica.url.replace(f":{clickhouse.PASSWORD}", "") + f"?password-file={tmp_path}/secret").create(TABLE)
    assert rows(replica) == []


@pytest.mark.slow
def test_tls_checks_the_certificate_and_rows_for_another_host_are_compressed(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    with clickhouse.ClickHouse(tls=(cert, key)) as server:
        url = server.url("copy").replace("clickhouse:", "clickhouses:")
        named = url.replace("127.0.0.1", "localhost")
        for refused in (named, f"{url}?ssl-ca={cert}"):
            with raises("clickhouse.tls_failed", "ssl-ca"):
                Writer(refused)
        with raises("destination.invalid_option", "ssl-cert"):
            Writer(f"{named}?ssl-ca={cert}&ssl-cert={key}")
        with closing(Writer(f"{named}?ssl-ca={cert}&ssl-cert={cert}&ssl-key={key}")) as writer:
            writer.create(TABLE, (1, "x" * 1000))
            assert writer.read_back() == [(1, "x" * 1000)]


def test_a_port_that_is_closed_is_unavailable(port):
    with raises("destination.unavailable", "refused"):
        Writer(f"clickhouse://127.0.0.1:{port}")


def test_a_port_without_tls_is_named_as_such(replica):
    with raises("destination.unavailable", "does not answer with TLS"):
        Writer(replica.url.replace("clickhouse:", "clickhouses:"))


def test_an_http_error_that_is_not_clickhouse_s_is_shown_by_its_status(replica):
    with (
        Proxy(replica.server, lambda data: re.sub(rb"^POST", b"PUT", data)) as proxy,
        raises("destination.unavailable", "501"),
    ):
        Writer(through(proxy, replica))


def test_the_settings_of_the_account_s_profile_change_nothing(replica, opened):
    profile = (
        b"async_insert=1&wait_for_async_insert=0&mutations_sync=0&alter_sync=0&final=1&data_type_default_nullable=1"
        b"&do_not_merge_across_partitions_select_final=1&max_partitions_per_insert_block=1&session_timezone=Asia/Tokyo"
        b"&use_query_cache=1&query_cache_system_table_handling=save&query_cache_nondeterministic_function_handling=save"
        b"&input_format_arrow_case_insensitive_column_matching=1&prefer_column_name_to_alias=1&limit=5000&"
    )
    first = schema(id="int", v="int", V="datetime")
    with Proxy(replica.server, lambda data: re.sub(rb"^(POST /?\?)", rb"\1" + profile, data)) as proxy:
        writer = opened(url=through(proxy, replica) + "?partition-by.*=v")
        writer.create(first, *((id, id % 2, "2024-03-31T02:30:00") for id in range(6000)))
        assert len(writer.read_back()) == 6000
        writer.write((0, 5, "2024-03-31T02:30:00"), deleted=[(id,) for id in range(1, 6000)])
        writer.alter(schema(id="int", v="int", V="datetime", w="int"), w=3)
        assert writer.read_back() == [(0, 5, "2024-03-31T02:30:00.000000", 3)]
        assert rows(replica) == [(0, 5, "2024-03-31 02:30:00.000000", 3)]


def test_a_scan_that_breaks_off_is_never_taken_for_the_whole_table(replica, opened):
    with Proxy(replica.server) as proxy:
        writer = opened(url=through(proxy, replica))
        writer.create(TABLE, *((id, str(id**3)) for id in range(30_000)))
        proxy.refuse_after(100_000, since=b"FORMAT ArrowStream")
        with pytest.raises(UnavailableError):
            writer.read_back()
        proxy.mend()
        client = writer.writer._connection._client
        whole = client.raw_query("SELECT 1 AS a, 'x' AS b", fmt="ArrowStream")
        for body in (whole[:-8], whole[:-20], whole[:-8] + b"\r\n__exception__\r\nCode: 241", b""):
            response = urllib3.HTTPResponse(io.BytesIO(body), preload_content=False)
            client.raw_stream = lambda *_, response=response, **__: response
            with pytest.raises(UnavailableError):
                writer.read_back()


@pytest.mark.slow
def test_a_load_balancer_that_sends_a_request_to_another_server_loses_no_row(replica, opened):
    with clickhouse.ClickHouse() as other, Proxy(replica.server) as proxy:
        opened(url=other.url(replica.database)).create(TABLE)
        writer = opened(url=through(proxy, replica))
        writer.create(TABLE)
        apply = writer.writer.apply

        def apply_elsewhere(intent):
            proxy._target = ("127.0.0.1", other.port)
            writer.writer._connection._client.close_connections()
            apply(intent)

        writer.writer.apply = apply_elsewhere
        with raises("destination.unavailable", "load balancer"):
            writer.write((1, "x"), is_repeatable=False)
        opened()
        assert rows(replica) == [(1, "x")]


def test_a_database_of_another_engine_is_refused(replica, opened):
    replica.sql(f"CREATE DATABASE {replica.database}_other ENGINE = Memory")
    with raises("clickhouse.unsupported_database", "Memory"):
        opened(url=f"{replica.url}_other")
