"""Times the package's loader on a sample of a team's own slides.

A whole slide can take a slow reader minutes. So `whole` reads a run of each slide's grid in turn, from a
random place. The batches are those of a real pass, and each slide gives patches in proportion to its weight.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

import slidegate

from .cohort_loader import SPARE_BATCHES, Coordinates, LoaderReader
from .cohort_rounds import WARM_UP_SHARE, Consumer, Contender, TimedTurn, Workload
from .protocol import Message, SystemFailure, Unavailable

# An epoch lasts about so many rounds.
EPOCH_ROUNDS = 6
# The harness reads no more than this many of the patches that a loader skipped.
MOST_REPORTED = 256


@dataclass(frozen=True)
class Survey:
    """The harness's `Survey` explains the fields."""

    grid: Coordinates
    size: tuple[int, int]
    mpp: tuple[float, float]
    weight: float

    @classmethod
    def parse(cls, message: Message) -> "Survey":
        (width, height), (x, y) = message["size"], message["mpp"]
        return cls(np.array(message["grid"], np.int64), (width, height), (x, y), message["weight"])

    def scattered(self, count: int, patch: int, random: np.random.Generator) -> Coordinates:
        """Patches anywhere on the tissue, not aligned to tiles."""
        corners = self.grid[random.integers(len(self.grid), size=count)]
        corners += random.integers(patch, size=(count, 2))
        return np.minimum(corners, np.subtract(self.size, 1))

    def run(self, count: int, random: np.random.Generator) -> Coordinates:
        """So many patches of the grid in order, or all of it."""
        start = random.integers(max(0, len(self.grid) - count) + 1)
        return self.grid[start : start + count]


def runs(
    surveys: list[Survey], workload: Workload, length: int, random: np.random.Generator
) -> Iterator[tuple[int, Coordinates]]:
    """Endless runs of at most `length` patches, each from the slide that is furthest behind its share."""
    lengths = np.array([length if workload.shuffled else min(length, len(one.grid)) for one in surveys])
    weights, taken = np.array([survey.weight for survey in surveys]), np.zeros(len(surveys))
    while True:
        slide = int(np.argmin((taken + lengths / 2) / weights))
        taken[slide] += lengths[slide]
        if workload.shuffled:
            yield slide, surveys[slide].scattered(length, workload.patch, random)
        else:
            yield slide, surveys[slide].run(length, random)


class BadData(Exception):
    """The loader skipped patches. The harness finds out whether their slide or the route is at fault."""

    def __init__(self, patches: list[Message]) -> None:
        super().__init__("the loader skipped patches")
        self.patches = patches


@contextmanager
def storage_failures() -> Iterator[None]:
    """Storage that fails, and a slide that changes or vanishes, say nothing of the reader."""
    try:
        yield
    except (slidegate.StorageError, FileNotFoundError) as error:
        raise SystemFailure(str(error)) from error


class SampleReader(LoaderReader):
    def __init__(self, workload: Workload, consumer: Consumer) -> None:
        self._surveys = [Survey.parse(survey) for survey in workload.surveys]
        self._random = np.random.default_rng(workload.seed)
        # The batches of a round, as far as they are known.
        self._round_batches = len(self._surveys) * (8 if workload.decoder else 1)
        with storage_failures():
            super().__init__(workload, workload.paths, consumer)

    def _check_route(self, paths: list[str]) -> None:
        for path in paths:
            try:
                with storage_failures(), slidegate.open(path, **self._options) as slide:
                    decoder = slide.level_route(0).decoder
            except (slidegate.SlideError, slidegate.DeviceError) as error:
                raise Unavailable(str(error).replace(f"{path}: ", "")) from error
            if self._workload.decoder and decoder is None:
                raise Unavailable(f"{self._workload.decoder} has no part in reading such tiles")

    def _choose_patches(self, paths: list[str], addresses: list[str]) -> None:
        workload, surveys = self._workload, self._surveys
        patches = workload.batch * (EPOCH_ROUNDS * self._round_batches + 2 * SPARE_BATCHES)
        slides: list[int] = []
        coordinates: list[Coordinates] = []
        if workload.shuffled:
            slides, each = list(range(len(surveys))), math.ceil(patches / len(surveys))
            coordinates = [survey.scattered(each, workload.patch, self._random) for survey in surveys]
        else:
            length = workload.batch * max(1, self._round_batches // len(surveys))
            for slide, corners in runs(surveys, workload, length, self._random):
                slides.append(slide)
                coordinates.append(corners)
                if (patches := patches - len(corners)) <= 0:
                    break
        scales = [surveys[slide].mpp for slide in slides]
        self._make_loader(addresses, slides, coordinates, slide_mpp=scales, on_error="skip")

    def lengthen(self, round_batches: int) -> bool:
        """Chooses longer runs and a longer epoch if a round has outgrown them, and says whether it did."""
        if round_batches < 2 * self._round_batches:
            return False
        self.close()
        self._round_batches = round_batches
        with storage_failures():
            self._choose_patches(self._workload.paths, self._workload.paths)
        return True

    def turn(self, batches: int, keep: int) -> TimedTurn:
        try:
            # With fewer batches than slides, a round's rate would be that of whichever slide it met.
            with storage_failures():
                return super().turn(max(batches, 1 if self._workload.shuffled else len(self._surveys)), keep)
        finally:
            if skipped := self._loader.skipped:
                entry = skipped[0].slide
                corners = self._loader.skipped_coordinates(entry)[:MOST_REPORTED].tolist()
                self.close()
                raise BadData([{"slide": int(self._slides[entry]), "x": x, "y": y} for x, y in corners])


class SampleContender(Contender):
    def __init__(self, workload: Workload, consumer: Consumer) -> None:
        reader = SampleReader(workload, consumer)
        super().__init__(workload, lambda _paths: reader)
        if reader.lengthen(round(self._batches_per_s * workload.seconds)):
            self._round(WARM_UP_SHARE * workload.seconds, np.random.default_rng(workload.seed))
