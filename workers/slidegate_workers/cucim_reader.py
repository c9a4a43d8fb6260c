"""What cuCIM's CPU and GPU workers share: opening a slide, its tile cache, and the batch iterator."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .protocol import Message, Open, Region, Unavailable
from .reader import ASSOCIATED, Pixels, Reader, level0_coordinate, mpp_pair

# The slide reader does not use CuPy, but the package spends seconds importing it where it is installed.
sys.modules["cupy"] = None  # type: ignore[assignment]

from cucim.clara import CuImage  # noqa: E402

MIB = 1 << 20


def require_plugin(name: str) -> None:
    """cuCIM chooses its plugin by the environment and a configuration file, and does not say which."""
    loaded = set(re.findall(rb"cucim\.kit\.(cuslide2?)@", Path("/proc/self/maps").read_bytes()))
    if loaded != {name.encode()}:
        raise RuntimeError(f"cuCIM loaded {b' and '.join(sorted(loaded)).decode()}, and not {name} alone")


class Run(NamedTuple):
    """Consecutive regions of one level and size, which is what one call to cuCIM can take."""

    level: int
    size: tuple[int, int]
    locations: list[tuple[int, int]]


class CucimReader(Reader):
    def __init__(self, request: Open) -> None:
        self._threads = request.threads
        try:
            self._image = CuImage(request.slide)
        except (RuntimeError, ValueError) as error:
            if "Cannot find a plugin" in str(error):
                raise Unavailable("cuCIM has no reader for this format") from error
            raise
        resolutions = self._image.resolutions
        self.levels = [(width, height) for width, height in resolutions["level_dimensions"]]
        self._downsamples = [np.float32(value) for value in resolutions["level_downsamples"]]
        # Setting the cache also empties it. Its default limit on entries suits tiles of 256 pixels only.
        if request.tile_cache_bytes:
            width, height = resolutions["level_tile_sizes"][0]
            mebibytes = max(1, request.tile_cache_bytes // MIB)
            entries = mebibytes * MIB // (3 * (width or 256) * (height or 256)) + 1
            CuImage.cache("per_process", memory_capacity=mebibytes, capacity=entries, record_stat=True)
        else:
            CuImage.cache("nocache")

    def describe(self) -> Message:
        return {
            "mpp": self._mpp(),
            "associated": [n for n in ASSOCIATED if n in self._image.associated_images],
        }

    def _mpp(self) -> list[float] | None:
        """cuCIM's spacing, or where it gives none, the vendor's value as cuCIM parsed it."""
        metadata = self._image.metadata
        if "MPP" in metadata.get("aperio", {}):
            return mpp_pair(metadata["aperio"]["MPP"], metadata["aperio"]["MPP"])
        millimetres = metadata.get("philips", {}).get("DICOM_PIXEL_SPACING")
        if isinstance(millimetres, list) and len(millimetres) == 2:
            return mpp_pair(1000 * float(millimetres[1]), 1000 * float(millimetres[0]))
        # A resolution of zero comes out as a spacing of one micrometre.
        if (
            self._image.spacing_units("XY") != ["micrometer"] * 2
            or metadata.get("tiff", {}).get("x_resolution") == 0
        ):
            return None
        return mpp_pair(*self._image.spacing("XY"))

    def _location(self, region: Region) -> tuple[int, int]:
        if region.level == 0:
            return region.x, region.y
        downsample = self._downsamples[region.level]
        return level0_coordinate(region.x, downsample), level0_coordinate(region.y, downsample)

    def runs(self, regions: Sequence[Region]) -> list[Run]:
        groups = groupby(regions, lambda region: (region.level, region.size))
        return [
            Run(level, size, [self._location(region) for region in group]) for (level, size), group in groups
        ]

    def batches(self, run: Run, batch: int, device: str, workers: int) -> Iterator[Any]:
        """Starts reading cuCIM images of one patch or a batch. Each is freed when the next is asked for."""
        if len(run.locations) == 1:
            return iter([self._image.read_region(run.locations[0], run.size, run.level, device=device)])
        images: Iterable[Any] = self._image.read_region(
            run.locations,
            run.size,
            run.level,
            num_workers=workers,
            batch_size=batch,
            # Enough batches ahead to keep every worker busy.
            prefetch_factor=max(2, -(-2 * workers // batch)),
            device=device,
        )
        return iter(images)

    def read(self, region: Region, alone: bool) -> Pixels:
        workers = self._threads if alone and self._threads > 1 else 0
        return np.asarray(self._image.read_region(self._location(region), region.size, region.level, workers))

    def associated(self, name: str) -> Pixels:
        return np.asarray(self._image.associated_image(name))

    def close(self) -> None:
        self._image.close()

    def cache_lookups(self) -> int:
        """How often the tile cache has been consulted since the slide was opened."""
        cache = CuImage.cache()
        return int(cache.hit_count + cache.miss_count)
