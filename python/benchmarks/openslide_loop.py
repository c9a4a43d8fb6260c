"""Times `slidegate.openslide` against openslide-python, one patch at a time, and compares their pixels.

    taskset -c 0 python python/benchmarks/openslide_loop.py SLIDE...

Each pass starts with an empty tile cache of 32 MiB. The passes alternate, and the best of each reader counts.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np
import openslide

import slidegate.openslide

SIDE, CACHE_BYTES = 256, 32 << 20
_passes = itertools.count()


def rate(module: Any, path: Path, level: int, corners: list[tuple[int, int]]) -> float:
    with module.OpenSlide(path) as slide:
        # slidegate shares a cache among all that ask for one capacity.
        slide.set_cache(module.OpenSlideCache(CACHE_BYTES + next(_passes)))
        started = time.perf_counter()
        for corner in corners:
            slide.read_region(corner, level, (SIDE, SIDE))
        return len(corners) / (time.perf_counter() - started)


def difference(path: Path, level: int, corners: list[tuple[int, int]]) -> int:
    """The largest, in alpha and in premultiplied colour."""
    slides = [module.OpenSlide(path) for module in (slidegate.openslide, openslide)]
    largest = 0
    for corner in corners:
        regions = (slide.read_region(corner, level, (SIDE, SIDE)).convert("RGBa") for slide in slides)
        ours, theirs = (np.asarray(region, np.int16) for region in regions)
        largest = max(largest, int(np.abs(ours - theirs).max()))
    return largest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slides", nargs="+", type=Path)
    parser.add_argument("--patches", type=int, default=200)
    parser.add_argument("--passes", type=int, default=3)
    arguments = parser.parse_args()

    print("slide level corners OpenSlide slidegate ratio difference")
    for path in arguments.slides:
        with openslide.OpenSlide(path) as slide:
            (width, height), downsamples = slide.dimensions, slide.level_downsamples
        for level, downsample in enumerate(downsamples):
            step = round(SIDE * downsample)
            grid = ((x, y) for y in range(0, height, step) for x in range(0, width, step))
            scattered = np.random.default_rng(0).integers(-step // 2, (width, height), (arguments.patches, 2))
            orders = {"grid": list(itertools.islice(grid, arguments.patches)), "random": scattered.tolist()}
            for order, corners in orders.items():
                modules = [openslide, slidegate.openslide] * arguments.passes
                rates = [rate(module, path, level, corners) for module in modules]
                theirs, ours = max(rates[::2]), max(rates[1::2])
                figures = f"{theirs:.0f} {ours:.0f} {ours / theirs:.2f} {difference(path, level, corners)}"
                print(path.name, level, order, figures, flush=True)


if __name__ == "__main__":
    main()
