import pytest

from tailrace.actors.sinks.registry import capabilities_of, cursor_of, moved_cursor
from tailrace.actors.store.location import locate
from tests.support.errors import raises


def test_a_cursor_is_named_by_the_place_and_moves_with_a_nearby_state_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    here, there = locate(".tailrace"), locate("other/.tailrace")
    urls = ("parquet://./my%20lake/?commit-every=5s", f"parquet://{tmp_path}/my lake", f"parquet:///{tmp_path}/my lake")
    assert {cursor_of(url, here) for url in urls} == {"parquet:my lake"}
    assert moved_cursor("parquet:my lake", here, there) == f"parquet:{tmp_path}/my lake"
    assert cursor_of("PARQUET+S3://bucket/a/b/?region=us-east-1", here) == "parquet+s3://bucket/a/b"
    assert moved_cursor("parquet+s3://bucket/a", here, there) == "parquet+s3://bucket/a"


def test_commits_wait_a_minute_unless_the_url_says_otherwise():
    found = map(capabilities_of, ("parquet:///a", "parquet+s3://bucket?commit-every=0", "parquet:///a?commit-every=2h"))
    assert [(each.commit_every, each.uses_local_disk) for each in found] == [(60, True), (0, False), (7200, True)]


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("parquet://lake", "invalid_url"),
        ("parquet://bucket/prefix", "invalid_url"),
        ("parquet:///", "invalid_url"),
        ("parquet:///a%00b", "invalid_url"),
        ("parquet:lake", "unknown_scheme"),
        ("parquet+s3:bucket", "unknown_scheme"),
        ("parquet+s3:///prefix", "invalid_url"),
        ("parquet+s3://127.0.0.1:9000/bucket", "invalid_url"),
        ("parquet+s3://bucket/a/../b", "invalid_url"),
        ("parquet+s3://key:s3cret@bucket/a", "invalid_url"),
        ("parquet+s3://key:s3cret/rest@bucket/a", "invalid_url"),
        ("parquet+s3://bucket?endpoint=http://key:s3cret@127.0.0.1", "invalid_option"),
        ("parquet+s3://bucket?endpoint=127.0.0.1:9000", "invalid_option"),
        ("parquet+s3://bucket?timeout=0", "invalid_option"),
        ("parquet:///a?commit-every=soon", "invalid_option"),
        ("parquet:///a?compression=zip", "invalid_option"),
        ("parquet:///a?endpoint=http://127.0.0.1", "unknown_option"),
        ("parquet:///a?format=canal", "unknown_option"),
    ],
)
def test_a_bad_url_is_refused_without_its_secrets(url, code):
    with raises(f"destination.{code}") as caught:
        cursor_of(url, locate(".tailrace"))
    assert "s3cret" not in str(caught.value)
