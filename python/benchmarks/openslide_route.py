"""Times the `openslide` route against openslide-python in as many processes as there are cores.

    python python/benchmarks/openslide_route.py slide.mrxs slide.bif

Both read the same 256-pixel patches of level 0 with their default settings, at random and then in grid
order. They take turns, and the median round of each counts. It exits with 1 if the route is the slower on
any of them.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterable
from functools import cache, partial

import numpy as np
import openslide
from numpy.typing import NDArray

import slidegate

SIDE = 256
BATCH = 128
CORES = len(os.sched_getaffinity(0))
PATCHES = 2 * BATCH * CORES
ROUNDS = 15

Corners = NDArray[np.int64]


@cache
def opened(path: str) -> openslide.OpenSlide:
    return openslide.OpenSlide(path)


def read_batch(path: str, corners: Corners) -> int:
    """Only a sum goes back, so the processes pay nothing for handing pixels over."""
    regions = (opened(path).read_region((x, y), 0, (SIDE, SIDE)) for x, y in corners.tolist())
    return sum(int(np.asarray(region.convert("RGB"))[0].sum()) for region in regions)


def rate(batches: Iterable[object]) -> float:
    started = time.perf_counter()
    for _ in batches:
        pass
    return PATCHES / (time.perf_counter() - started)


def corners(order: str, width: int, height: int) -> Corners:
    """Enough for a round that warms up, and then for the timed ones."""
    count = (1 + ROUNDS) * PATCHES
    if order == "random":
        return np.random.default_rng(1).integers(0, [width - SIDE, height - SIDE], (count, 2))
    rows, columns = np.divmod(np.arange(count), width // SIDE)
    return np.stack([columns * SIDE, rows % (height // SIDE) * SIDE], -1)


def is_as_fast(path: str, order: str) -> bool:
    rates = []
    with multiprocessing.get_context("spawn").Pool(CORES) as pool:
        for part in np.split(corners(order, *opened(path).dimensions), 1 + ROUNDS):
            loader = slidegate.Loader([path], SIDE, batch_size=BATCH, coordinates=[part], route="openslide")
            batches = np.split(part, PATCHES // BATCH)
            rates.append([rate(loader), rate(pool.imap(partial(read_batch, path), batches))])
    ours, theirs = np.median(rates[1:], axis=0)
    print(f"{path}, {order}, {CORES} cores: slidegate {ours:.0f} patches a second, OpenSlide {theirs:.0f}")
    return bool(ours >= theirs)


if __name__ == "__main__":
    outcomes = [is_as_fast(path, order) for path in sys.argv[1:] for order in ("random", "grid")]
    sys.exit(not all(outcomes))
