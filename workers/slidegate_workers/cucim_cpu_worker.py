"""cuCIM's CPU path, a peer for TIFF: its own batch iterator, or single reads on processes or threads."""

import ctypes
import os

import numpy as np

from .cucim_reader import CucimReader, require_plugin
from .host import HostWorker, timed
from .protocol import Message, Open, Read, Region, Unavailable, Worker
from .reader import Pixels, place, split


class CucimCpuWorker(HostWorker[CucimReader]):
    def open(self, request: Open) -> Message:
        answer = super().open(request)
        require_plugin("cuslide")
        if request.tile_cache_bytes:
            self.reader.read(Region(0, 0, 0, 1, 1), alone=False)
            if self.reader.cache_lookups() == 0:
                raise Unavailable("cuCIM does not use its tile cache for this slide")
        return answer

    def decode(self, request: Read, setting: str, buffer: Pixels) -> Message:
        if setting != "iterator":
            return super().decode(request, setting, buffer)
        runs = self.reader.runs(request.regions)
        outs = split(buffer, request.regions)

        def read_all() -> None:
            done = 0
            for run in runs:
                for image in self.reader.batches(run, request.batch, "cpu", self.slide.threads):
                    pixels = np.asarray(image)
                    for patch in pixels if pixels.ndim == 4 else [pixels]:
                        place(outs[done], patch)
                        done += 1
            if done != len(outs):
                raise RuntimeError(f"cuCIM returned {done} patches of {len(outs)}")

        return timed(read_all)


def start() -> Worker:
    # The wheel has two copies of libcucim, and Python sets the tile cache of the one that plugins do not use.
    # Making that one global, before a plugin loads, has them use it too.
    ctypes.CDLL("libcucim.so.26", os.RTLD_GLOBAL | os.RTLD_NOLOAD)
    return CucimCpuWorker(CucimReader, ["iterator", "processes", "threads"])
