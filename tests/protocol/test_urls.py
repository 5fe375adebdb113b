import pytest

from tailrace.protocol.urls import HostPort


@pytest.mark.parametrize("text", ["db.example:1", "127.0.0.1:65535", "[::1]:80", "[fe80::1%eth0]:80", "ตัวอย่าง.ไทย:1"])
def test_an_address_is_printed_as_it_was_written(text):
    assert str(HostPort.parse(text)) == text


def test_the_port_may_be_left_out_only_if_there_is_a_default():
    assert HostPort.parse("[::1]", 5) == ("::1", 5)
    with pytest.raises(ValueError, match="HOST:PORT"):
        HostPort.parse("[::1]")


@pytest.mark.parametrize("text", ["", ":1", "h:0", "h:65536", "h:x", "::1", "a..b", "a" * 64, "h/1", "h\n", "\udcff"])
def test_an_invalid_address_is_rejected(text):
    with pytest.raises(ValueError, match="HOST:PORT"):
        HostPort.parse(text, 5)
