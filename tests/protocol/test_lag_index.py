from tailrace.protocol.state.lag_index import LagIndex


def test_a_long_backlog_takes_bounded_memory_and_stays_exact_at_cursors_and_near_its_end():
    index = LagIndex(10, now=0.5)
    for seq in range(11, 50_011):
        index.add(3, 5, 7, float(seq), (4, 1234))
        assert len(index._samples) <= 2048
    assert index.at(4)[1:] == (0, 0, 0, 0.5)
    for seq in (1234, 49_900):
        assert index.at(seq) == (seq, 3 * (seq - 10), 5 * (seq - 10), 7 * (seq - 10), seq + 1)
    assert index.at(50_010) == (50_010, 150_000, 250_000, 350_000, None)
    assert max(seq - index.at(seq).seq for seq in range(1234, 50_010)) < 500
