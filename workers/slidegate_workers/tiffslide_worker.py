"""tiffslide, a peer for TIFF. Most of its time goes in Python, so it runs on processes."""

import os

import numpy as np
from tiffslide import TiffSlide

from .host import HostWorker
from .protocol import Message, Open, Region, Unavailable, Worker
from .reader import ASSOCIATED, Pixels, Reader, level0_coordinate, mpp_pair


class TiffslideReader(Reader):
    def __init__(self, request: Open) -> None:
        if request.tile_cache_bytes:
            raise Unavailable("tiffslide has no tile cache")
        os.environ["TIFFSLIDE_NUM_DECODE_THREADS"] = str(request.threads)
        self._slide = TiffSlide(request.slide)
        self.levels = [(int(width), int(height)) for width, height in self._slide.level_dimensions]

    def describe(self) -> Message:
        properties = self._slide.properties
        return {
            "mpp": mpp_pair(properties.get("tiffslide.mpp-x"), properties.get("tiffslide.mpp-y")),
            "associated": [name for name in ASSOCIATED if name in list(self._slide.associated_images)],
        }

    def read(self, region: Region, alone: bool) -> Pixels:
        downsample = self._slide.level_downsamples[region.level]
        location = level0_coordinate(region.x, downsample), level0_coordinate(region.y, downsample)
        return np.asarray(self._slide.read_region(location, region.level, region.size, as_array=True))

    def associated(self, name: str) -> Pixels:
        return np.asarray(self._slide.associated_images[name].convert("RGB"))

    def close(self) -> None:
        self._slide.close()


def start() -> Worker:
    return HostWorker(TiffslideReader, ["processes"])
