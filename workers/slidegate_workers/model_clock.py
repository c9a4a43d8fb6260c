"""The clock of one round of a model workload.

A short round has no steady state to look at: it starts with an empty reader, or with a full one. So a round
of N batches holds N whole reads and N whole steps of the model, arranged as they are in a long run. The
reader starts empty, and while it fills, the model works on batches that are on the device already. As many
batches at the end are delivered on the clock, and go through the model after it has stopped.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

Batch = TypeVar("Batch")
Given = TypeVar("Given", contravariant=True)
Answer = TypeVar("Answer")

MOST_SHORT_ROUNDS = 2


@dataclass(frozen=True)
class RoundBatches(Generic[Batch]):
    """The batches of one round. `start` sets the reader going, and `ahead` is how many it has in flight."""

    start: Callable[[], Iterator[Batch]]
    ahead: int


class RoundConsumer(Protocol[Given]):
    def step_on_resident_batch(self) -> None:
        """Runs the model on a batch that is on the device already."""

    def take(self, batch: Given, run: bool) -> None:
        """Keeps a batch for checking, and runs the model on it if `run` is set."""

    def wait(self, unfinished: int) -> None:
        """Returns when at most this many of the calls above have device work left."""


def cpu_seconds(helpers: Sequence[int]) -> float:
    # This is the clock that Linux's clock_getcpuclockid gives for a process.
    return time.process_time() + sum(time.clock_gettime(~process << 3 | 2) for process in helpers)


def clock_round(
    round_batches: RoundBatches[Batch], count: int, consumer: RoundConsumer[Batch], helpers: Sequence[int]
) -> tuple[float, float]:
    """Runs a round of `count` batches, and gives its wall and CPU seconds."""
    ahead = min(round_batches.ahead, count)
    wall, cpu = time.perf_counter(), cpu_seconds(helpers)
    batches = round_batches.start()
    for _ in range(ahead):
        consumer.step_on_resident_batch()
    for index in range(count):
        # Device work is queued, so without this the host would run ahead and hoard batches.
        consumer.wait(ahead + 1)
        batch = next(batches, None)
        if batch is None:
            raise RuntimeError(f"the reader gave {index} batches of {count}")
        consumer.take(batch, run=index < count - ahead)
    consumer.wait(0)
    return time.perf_counter() - wall, cpu_seconds(helpers) - cpu


def first_full_round(run_round: Callable[[], Answer], is_full: Callable[[Answer], bool]) -> Answer:
    """Runs the first timed round after a warm-up. Each round is sized by the rate of the one before it.

    If the round ends early, a cost that comes only once, such as growing a pool, slowed the warm-up and kept
    it to a few batches. A longer round may meet more such costs, so one is run and dropped before each retry.
    """
    for _ in range(MOST_SHORT_ROUNDS):
        answer = run_round()
        if is_full(answer):
            return answer
        run_round()
    return run_round()
