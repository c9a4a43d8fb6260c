"""What falls on the clock of a model's round, on a machine whose time is simulated."""

import pytest

from slidegate_workers import model_clock
from slidegate_workers.model_clock import RoundBatches, clock_round, first_full_round

COUNT = 12


class Machine:
    """A reader that finishes `ahead` batches at a time, and a device that works through its queue."""

    def __init__(self, read, step, ahead):
        self.read, self.step, self.ahead = read, step, ahead
        self.now, self.ends = 100.0, []

    def start(self):
        began = self.now

        def deliver(index):
            self.now = max(self.now, began + (index // self.ahead + 1) * self.ahead * self.read)
            return index

        return map(deliver, range(COUNT))

    def step_on_resident_batch(self):
        self.take(None, True)

    def take(self, _batch, run):
        self.ends.append(max([self.now, *self.ends]) + run * self.step)

    def wait(self, unfinished):
        self.now = max([self.now, *self.ends[: max(0, len(self.ends) - unfinished)]])


@pytest.mark.parametrize("ahead", [1, 3, 4])
@pytest.mark.parametrize(("read", "step"), [(10, 1), (1, 10), (5, 5), (6, 5)])
def test_a_short_round_gives_the_rate_of_a_long_run(monkeypatch, read, step, ahead):
    machine = Machine(read, step, ahead)
    monkeypatch.setattr(model_clock.time, "perf_counter", lambda: machine.now)
    wall, _ = clock_round(RoundBatches(machine.start, ahead), COUNT, machine, [])
    assert wall == COUNT * max(read, step)


def test_a_reader_that_ends_early_is_an_error():
    machine = Machine(1, 1, 1)
    with pytest.raises(RuntimeError, match="gave 12 batches of 13"):
        clock_round(RoundBatches(machine.start, 1), COUNT + 1, machine, [])


class GrowingReader:
    """A batch takes 0.02 s, and each of the first 8 that are in flight at once takes `growth` more, once."""

    def __init__(self, growth):
        self.growth, self.buffers, self.rate, self.rounds = growth, 0, 0, 0

    def round(self):
        count = max(1, round(self.rate * 0.4))
        grown = max(0, min(count, 8) - self.buffers)
        wall = count * 0.02 + grown * self.growth
        self.buffers, self.rate, self.rounds = self.buffers + grown, count / wall, self.rounds + 1
        return count, wall


@pytest.mark.parametrize(("growth", "rounds"), [(0, 2), (0.3, 6)])
def test_the_first_timed_round_has_its_full_length_and_grows_no_pool(growth, rounds):
    reader = GrowingReader(growth)
    reader.round()
    count, wall = first_full_round(reader.round, lambda answer: answer[1] > 0.2)
    assert (count, wall, reader.rounds) == (20, pytest.approx(0.4), rounds)
