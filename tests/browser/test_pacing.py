import heapq
import itertools

import pytest

from tensorscope.browser import pacing


class Loop:
    """An event loop on a clock that only moves when told."""

    def __init__(self):
        self.now, self._timers, self._order = 0.0, [], itertools.count()

    def call_later(self, delay, function, *arguments):
        heapq.heappush(self._timers, (self.now + delay, next(self._order), function, arguments))

    def add_callback(self, function, *arguments):
        self.call_later(0, function, *arguments)

    def pass_time(self, seconds):
        end = self.now + seconds
        while self._timers and self._timers[0][0] <= end:
            due, _, function, arguments = heapq.heappop(self._timers)
            self.now = max(self.now, due)
            function(*arguments)
        self.now = max(self.now, end)


@pytest.fixture
def loop(monkeypatch):
    loop = Loop()
    monkeypatch.setattr(pacing, "_main_loop", lambda: loop)
    return loop


@pytest.mark.parametrize(("cost", "between_cells"), [(0.5, 0.125), (4, 1), (0.25, 2)])
def test_walks_take_a_tenth_of_the_time_and_the_last_cell_is_seen(loop, cost, between_cells):
    pacer, starts = pacing.Pacer(lambda: loop.now), []

    def walk():
        starts.append(loop.now)
        loop.now += cost

    for _ in range(200):
        last_cell = loop.now
        pacer.when_rested(walk)
        loop.pass_time(between_cells)
    loop.pass_time(100)
    assert min(later - earlier for earlier, later in itertools.pairwise(starts)) == 10 * cost
    assert last_cell <= starts[-1] <= last_cell + 10 * cost


def test_a_click_does_not_wait_and_a_cancelled_walk_does_not_happen(loop):
    pacer, done = pacing.Pacer(lambda: loop.now), []

    def click():
        done.append(loop.now)
        loop.now += 1

    pacer.soon(click)
    pacer.soon(click)
    pacer.when_rested(click)
    loop.pass_time(19)
    pacer.cancel(click)
    loop.pass_time(100)
    assert done == [0, 1]
