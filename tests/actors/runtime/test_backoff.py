from tailrace.actors.runtime.backoff import Backoff


def test_the_delay_doubles_up_to_its_maximum_until_it_is_reset():
    backoff = Backoff(1, 5)
    assert [backoff.next_delay() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.next_delay() == 1


def test_jitter_shortens_each_delay_by_up_to_half():
    backoff = Backoff(4, 4, jitter=True)
    delays = {backoff.next_delay() for _ in range(100)}
    assert len(delays) > 1
    assert all(2 <= delay <= 4 for delay in delays)
