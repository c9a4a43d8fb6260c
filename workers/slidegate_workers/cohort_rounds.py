"""The rounds of one contender on a cohort: how long they are, and which of their pixels go to be checked.

A round is made of turns of equal numbers of batches. Each turn reads the next of the contender's groups of
slides. So one slide of each kind in turn is the same mix of work as all the kinds at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .protocol import Message, write_pixels

# A round that takes less than this share of its intended length is run again, with more batches.
LEAST_SHARE = 0.8
MOST_ATTEMPTS = 6
WARM_UP_SHARE = 0.5


@dataclass(frozen=True)
class Workload:
    """What a contender reads, and how. The harness's `LoaderWorkload` explains the fields."""

    paths: list[str]
    groups: list[list[int]]
    turns: int
    shuffled: bool
    patch: int
    mpp: float | None
    tensor: int | None
    surveys: list[Message]
    batch: int
    threads: int
    device: str
    route: str | None
    decoder: str | None
    seconds: float
    epoch_batches: int
    checked: int
    seed: int


class KeptBatch(NamedTuple):
    """A batch that is kept for checking. `slides` are indexes into its reader's paths."""

    pixels: NDArray[Any]
    slides: NDArray[np.int64]
    coordinates: NDArray[np.int64]


class TimedTurn(NamedTuple):
    batches: int
    wall: float
    cpu: float
    kept: KeptBatch | None = None
    setting: str | None = None


class GroupReader(Protocol):
    """Reads one group of slides."""

    def turn(self, batches: int, keep: int) -> TimedTurn:
        """Reads about so many batches on the clock, and keeps the one with the index `keep`."""

    def close(self) -> None: ...


class Consumer(Protocol):
    """Takes the loader's batches."""

    def use(self, pixels: Any, keep: bool) -> None: ...

    def finish(self) -> None:
        """Returns when no device work is left."""

    def kept(self) -> NDArray[Any]:
        """The pixels that were last kept, on the host. They are kept no longer."""

    def counted(self, taken: int, read: int) -> int:
        """How many batches a turn is worth."""


class Contender:
    def __init__(self, workload: Workload, make_reader: Callable[[list[str]], GroupReader]) -> None:
        self._workload = workload
        self._readers = [make_reader([workload.paths[slide] for slide in group]) for group in workload.groups]
        self._batches_per_s = 0.0
        random = np.random.default_rng(workload.seed)
        # The first batches may be slow only because they are the first.
        if sum(turn.wall for turn in self._round(0, random)) < workload.seconds:
            self._round(WARM_UP_SHARE * workload.seconds, random)

    def _round(self, seconds: float, random: np.random.Generator) -> list[TimedTurn]:
        count = self._workload.turns
        for _ in range(MOST_ATTEMPTS):
            batches = max(1, math.ceil(self._batches_per_s * seconds / count))
            readers = (self._readers[index % len(self._readers)] for index in range(count))
            turns = [reader.turn(batches, int(random.integers(batches))) for reader in readers]
            wall = sum(turn.wall for turn in turns)
            self._batches_per_s = sum(turn.batches for turn in turns) / wall
            if wall >= LEAST_SHARE * seconds:
                break
        return turns

    def timed_round(self, seed: int, pixel_file: str) -> Message:
        """Writes some patches of one batch of each turn to `pixel_file`, and says where they came from."""
        workload, random = self._workload, np.random.default_rng(seed)
        turns = self._round(workload.seconds, random)
        sample, pixels = [], []
        for index, turn in enumerate(turns):
            if turn.kept is None:
                continue
            group = workload.groups[index % len(workload.groups)]
            chosen = random.permutation(workload.batch)[: workload.checked]
            pixels.append(turn.kept.pixels[chosen])
            slides, coordinates = turn.kept.slides[chosen].tolist(), turn.kept.coordinates[chosen].tolist()
            for slide, (x, y) in zip(slides, coordinates, strict=True):
                sample.append({"slide": group[slide], "x": x, "y": y})
        if pixels:
            write_pixels(pixel_file, np.ascontiguousarray(np.concatenate(pixels)).view(np.uint8).data)
        return {
            "patches": workload.batch * sum(turn.batches for turn in turns),
            "wall_s": sum(turn.wall for turn in turns),
            "cpu_s": sum(turn.cpu for turn in turns),
            "setting": turns[-1].setting,
            "sample": sample,
        }

    def close(self) -> None:
        for reader in self._readers:
            reader.close()
