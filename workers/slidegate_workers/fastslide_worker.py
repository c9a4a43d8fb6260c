"""fastslide, a peer. Its reads let go of the interpreter's lock, so it runs on processes or on threads."""

import os

import numpy as np
from fastslide import FastSlide, is_supported

from .host import HostWorker
from .protocol import Message, Open, Region, Unavailable, Worker
from .reader import ASSOCIATED, Pixels, Reader, mpp_pair


class FastslideReader(Reader):
    def __init__(self, request: Open) -> None:
        if not is_supported(request.slide):
            raise Unavailable("fastslide has no reader for this format")
        # The size of its own pool of threads, which it makes at a process's first read.
        os.environ["NUM_THREADS"] = str(request.threads)
        self._slide = FastSlide.from_file_path(request.slide, cache=request.tile_cache_bytes or None)
        self.levels = [(width, height) for width, height in self._slide.level_dimensions]

    def describe(self) -> Message:
        names = self._slide.associated_images.keys()
        return {"mpp": mpp_pair(*self._slide.mpp), "associated": [n for n in ASSOCIATED if n in names]}

    def read(self, region: Region, alone: bool) -> Pixels:
        image = self._slide.read_region(region.corner, region.level, region.size)
        return np.asarray(image.to_interleaved().numpy())

    def associated(self, name: str) -> Pixels:
        return np.asarray(self._slide.associated_images[name].to_interleaved().numpy())

    def close(self) -> None:
        self._slide.close()


def start() -> Worker:
    return HostWorker(FastslideReader, ["processes", "threads"])
