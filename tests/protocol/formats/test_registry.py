import subprocess
import sys

from tailrace.protocol.formats import FORMAT_OPTIONS, MESSAGE_OPTIONS, PARTITION_OPTIONS, format_for, split_format
from tailrace.protocol.formats.maxwell.options import MaxwellOptions
from tests.support.errors import raises


def test_listing_the_options_loads_no_compiled_module():
    code = "import sys, tailrace.protocol.formats\n"
    code += "print(*(module.__file__ for name, module in sys.modules.items() if 'tailrace.' in name))"
    files = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert files
    assert not [file for file in files if file.endswith(".so")]


def test_each_folder_declares_its_options():
    assert [format_for(name, {}).name for name in FORMAT_OPTIONS] == ["tailrace", "debezium", "canal", "maxwell"]
    assert set(FORMAT_OPTIONS["maxwell"]) == set(MaxwellOptions._fields)
    assert sorted(PARTITION_OPTIONS) == ["partition_by", "partition_hash", "producer_partition_by"]
    assert {"kafka_key_format", "tombstones.on.delete", "schema.registry.url"} <= MESSAGE_OPTIONS - PARTITION_OPTIONS
    assert "topic.prefix" not in MESSAGE_OPTIONS


def test_a_wrong_format_or_option_is_refused():
    with raises("format.unknown", "avro", "debezium"):
        format_for("avro", {})
    with raises("format.unknown_option", "pretty", "timezone"):
        format_for("canal", {"pretty": "true"})
    with raises("format.invalid_option", "schemas"):
        split_format("debezium?schemas=true&schemas=false")
