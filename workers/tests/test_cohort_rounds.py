"""The length and the mix of a cohort's rounds, with readers whose time is only made up."""

import numpy as np
import pytest

from slidegate_workers.cohort_rounds import Contender, KeptBatch, TimedTurn, Workload

BATCH = 8


class FakeReader:
    """A patch's pixel is its slide's name. Its first turn takes `start` seconds more."""

    def __init__(self, paths, batch_seconds, start):
        self.name, self.batch_seconds, self.start, self.turns = int(paths[0]), batch_seconds, start, []

    def turn(self, batches, keep):
        assert 0 <= keep < batches
        wall = batches * self.batch_seconds + (0 if self.turns else self.start)
        self.turns.append(batches)
        corners = np.arange(2 * BATCH).reshape(BATCH, 2)
        kept = KeptBatch(np.full((BATCH, 1), self.name, np.uint8), np.zeros(BATCH, np.int64), corners)
        return TimedTurn(batches, wall, 2 * wall, kept)


def contender(batch_seconds, start=0.0):
    unused = dict.fromkeys(Workload.__dataclass_fields__)
    given = {
        "paths": ["7", "9"],
        "groups": [[0], [1]],
        "turns": 2,
        "batch": BATCH,
        "seconds": 0.5,
        "checked": 3,
    }
    readers = []

    def make(paths):
        readers.append(FakeReader(paths, batch_seconds[len(readers)], start))
        return readers[-1]

    return Contender(Workload(**unused | given | {"seed": 1}), make), readers


@pytest.fixture
def pixels(tmp_path):
    (tmp_path / "pixels").touch()
    return tmp_path / "pixels"


@pytest.mark.parametrize("start", [0.0, 0.1, 3.0])
def test_a_round_is_long_enough_and_has_as_much_of_a_slow_kind_as_of_a_fast_one(pixels, start):
    timed, (fast, slow) = contender([0.001, 0.004], start)
    answer = timed.timed_round(1, pixels)
    assert fast.turns == slow.turns and len(fast.turns) > 1
    assert 0.4 <= answer["wall_s"] <= 0.51 and answer["cpu_s"] == 2 * answer["wall_s"]
    assert answer["patches"] / answer["wall_s"] == pytest.approx(2 * BATCH / 0.005)


def test_a_slow_reader_gets_one_batch_a_turn(pixels):
    timed, (first, second) = contender([0.4, 0.4])
    timed.timed_round(1, pixels)
    assert first.turns == second.turns == [1, 1]


def test_the_sample_follows_the_seed_and_names_the_slide_of_each_patch(pixels):
    timed, _ = contender([0.01, 0.01])
    first, other, again = (timed.timed_round(seed, pixels)["sample"] for seed in (1, 2, 1))
    assert first == again != other
    assert [patch["slide"] for patch in again] == [0, 0, 0, 1, 1, 1]
    assert list(pixels.read_bytes()) == [7, 7, 7, 9, 9, 9]
