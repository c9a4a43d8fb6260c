"""Times the package's loader on a group of slides, with its own choice of prefetching and mixing.

One epoch goes on from turn to turn. A turn starts and ends with the loader idle, when all the batches that
it reads ahead are ready. So the reads on the clock are whole and can be counted: what was read ahead is not
counted, and no read is left running in another contender's turn.
"""

import math
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

import slidegate

from .cohort_rounds import Consumer, KeptBatch, TimedTurn, Workload
from .device import DeviceBuffer
from .protocol import Unavailable

Coordinates = NDArray[np.int64]

# No turn comes this near to the end of its epoch, where the loader would stop reading ahead.
SPARE_BATCHES = 192
LEAST_SLEEP = 0.0002


@lru_cache(maxsize=4096)
def survey(path: str, patch: int, mpp: float | None) -> tuple[Coordinates, tuple[int, int]]:
    """The grid and the size of a generated slide, which is all tissue."""
    with slidegate.open(path) as slide:
        grid = slide.tissue_grid(patch, mpp=mpp, min_tissue=0)
        if not len(grid):
            raise Unavailable(f"a slide of {slide.dimensions} pixels has no patch: raise `tiles`")
        return grid, slide.dimensions


def random_corners(path: str, workload: Workload, count: int, random: np.random.Generator) -> Coordinates:
    """Patches anywhere on the slide's tissue, not aligned to its tiles."""
    grid, size = survey(path, workload.patch, None)
    last = np.subtract(size, workload.patch)
    corners = grid[random.integers(len(grid), size=count)] + random.integers(workload.patch, size=(count, 2))
    # Patches that reach over the edge wrap round. Moved up to the edge, they would be aligned.
    wrapped: Coordinates = corners % (last + 1)
    return wrapped


class NoModel:
    """Takes batches as fast as they come."""

    def __init__(self, device: str) -> None:
        self._gpu = None if device == "cpu" else DeviceBuffer()
        self._kept: Any = None

    def use(self, pixels: Any, keep: bool) -> None:
        if keep:
            self._kept = pixels

    def finish(self) -> None:
        if self._gpu:
            self._gpu.wait()

    def kept(self) -> NDArray[Any]:
        kept, self._kept = self._kept, None
        return np.asarray(kept.numpy() if self._gpu else kept)

    def counted(self, taken: int, read: int) -> int:
        return read


class LoaderReader:
    def __init__(
        self, workload: Workload, paths: list[str], consumer: Consumer, addresses: list[str] | None = None
    ) -> None:
        """The loader reads from `addresses`, if the slides at `paths` are served from there."""
        self._workload, self._consumer = workload, consumer
        self._options: dict[str, Any] = {
            "batch_size": workload.batch,
            "device": workload.device,
            "route": workload.route,
            "decoder": workload.decoder,
            "threads": workload.threads,
        }
        self._check_route(paths)
        self._choose_patches(paths, addresses or paths)

    def _check_route(self, paths: list[str]) -> None:
        try:
            with slidegate.open(paths[0], **self._options) as slide:
                slide.level_route(0)
        except (slidegate.SlideError, slidegate.DeviceError) as error:
            raise Unavailable(str(error)) from error

    def _choose_patches(self, paths: list[str], addresses: list[str]) -> None:
        workload, slides = self._workload, list(range(len(paths)))
        patches = workload.batch * (workload.epoch_batches + 2 * SPARE_BATCHES)
        if workload.shuffled:
            random, each = np.random.default_rng(workload.seed), math.ceil(patches / len(paths))
            coordinates = [random_corners(path, workload, each, random) for path in paths]
        else:
            grids = [survey(path, workload.patch, workload.mpp)[0] for path in paths]
            passes = math.ceil(patches / sum(map(len, grids)))
            slides, coordinates = slides * passes, grids * passes
        self._make_loader(addresses, slides, coordinates)

    def _make_loader(
        self, addresses: list[str], slides: list[int], coordinates: list[Coordinates], **more: Any
    ) -> None:
        """`slides` are indexes into `addresses`, one for each array of `coordinates`."""
        workload, self._slides = self._workload, np.array(slides, np.int64)
        self._loader = slidegate.Loader(
            [addresses[slide] for slide in slides],
            workload.patch,
            coordinates=coordinates,
            mpp=workload.mpp,
            transform=None if workload.tensor is None else slidegate.Transform(workload.tensor),
            shuffle=workload.shuffled,
            seed=workload.seed,
            rank=0,
            world_size=1,
            **self._options,
            **more,
        )
        self._batches: Iterator[slidegate.Batch] = iter(())
        self._left = 0

    def _wait_until_idle(self) -> int:
        """Waits until the loader reads no more, and gives the number of batches that it has ready."""
        began = time.perf_counter()
        while (ahead := self._loader.read_ahead).reading:
            # Looking takes from the loader's cores, so a long wait is looked at less often.
            time.sleep(max(LEAST_SLEEP, (time.perf_counter() - began) / 200))
        return ahead.ready

    def _begin_epoch(self) -> None:
        self._loader.close()
        self._batches = iter(self._loader)
        next(self._batches)
        self._left = len(self._loader) - 1

    def _make_room(self, batches: int) -> int:
        """Begins an epoch if this one has too few batches left, and gives the number that a turn can take."""
        batches = min(batches, len(self._loader) - 1 - SPARE_BATCHES)
        if self._left < batches + SPARE_BATCHES:
            self._begin_epoch()
        return batches

    def turn(self, batches: int, keep: int) -> TimedTurn:
        batches = self._make_room(batches)
        keep %= batches
        loader, consumer, taken = self._loader, self._consumer, 0
        ready = self._wait_until_idle()
        consumer.finish()

        wall, cpu = time.perf_counter(), time.process_time()
        # A loader that decides to read less far ahead starts no read for some of the batches that it gives.
        while taken < batches or taken + sum(loader.read_ahead) - ready < batches:
            batch = next(self._batches)
            consumer.use(batch.pixels, taken == keep)
            if taken == keep:
                slides = self._slides[batch.slides]
                coordinates, decoded_by = batch.coordinates, batch.decoded_by
            taken += 1
        read = taken + self._wait_until_idle() - ready
        consumer.finish()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu

        self._left -= taken
        setting = f"prefetch {loader.prefetch}; slides in a batch {len(set(slides))}; decoded by {decoded_by}"
        return TimedTurn(
            consumer.counted(taken, read), wall, cpu, KeptBatch(consumer.kept(), slides, coordinates), setting
        )

    def close(self) -> None:
        self._loader.close()
