from tailrace.protocol.batch.table_cache import cached


def test_many_small_tables_are_each_worked_out_once_and_large_ones_are_let_go():
    made = []
    get = cached(lambda packed: made.append(packed) or len(packed))
    small = [b"%0500d" % number for number in range(10_000)]
    assert [get(packed) for packed in small * 2] == [500] * 20_000
    assert made == small
    assert (get(bytes(16 << 20)), get(small[0])) == (16 << 20, 500)
    assert made[-1] == small[0]
