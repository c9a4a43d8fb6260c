"""cuCIM's cuslide2 plugin with device output, a peer for TIFF.

cuslide2 gives nvImageCodec a quarter of the cores unless told otherwise, and reads that choice once in a
process. So the setting `default` runs here, and `all-threads` in a second copy of this worker.
"""

import ctypes
import json
import math
import mmap
import os
import subprocess
import sys
from dataclasses import asdict

import numpy as np

from .cucim_reader import CucimReader, require_plugin
from .device import DeviceBuffer
from .host import HostWorker, timed
from .protocol import Message, Open, Read, Unavailable, Worker, checked, die_with_parent
from .reader import Pixels, place, split

DECODER_THREADS = "CUCIM_MAX_DECODER_THREADS"
IS_CHILD = "SLIDEGATE_CUCIM_CHILD"
# cuslide2 returns the file's own channels, so there may be one more than RGB's.
MOST_CHANNELS = 4


def release_pages(slide: str) -> None:
    """Lets go of the pages of a file that nvImageCodec maps, because held pages cannot be evicted."""
    libc = ctypes.CDLL(None)
    path = os.fsencode(os.path.realpath(slide))
    with open("/proc/self/maps", "rb") as mappings:
        for fields in [line.rstrip(b"\n").split(maxsplit=5) for line in mappings]:
            if fields[5:] == [path] and b"w" not in fields[1]:
                start, end = (int(address, 16) for address in fields[0].split(b"-"))
                libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


class ChildWorker:
    """The same worker in a child process, with a given number of decoder threads."""

    def __init__(self, threads: int) -> None:
        self.slide: Open | None = None
        self._process = subprocess.Popen(
            [sys.executable, *sys.orig_argv[1:]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, DECODER_THREADS: str(threads), IS_CHILD: "1"},
        )

    def ask(self, message: Message) -> Message:
        assert self._process.stdin is not None and self._process.stdout is not None
        try:
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()
            answer = json.loads(self._process.stdout.readline())
        except (OSError, ValueError):
            raise ChildProcessError(f"cuCIM's process ended with status {self._process.wait()}") from None
        return checked(answer)


class CucimGpuWorker(HostWorker[CucimReader]):
    def __init__(self) -> None:
        super().__init__(CucimReader, ["default", "all-threads"])
        self._device = DeviceBuffer()
        self._child: ChildWorker | None = None

    def open(self, request: Open) -> Message:
        if request.tile_cache_bytes:
            raise Unavailable("cuslide2's batch iterator does not use its tile cache")
        answer = super().open(request)
        require_plugin("cuslide2")
        release_pages(request.slide)
        return {**answer, "output": "device"}

    def read(self, request: Read) -> Message:
        if request.setting == "all-threads":
            return self._read_in_child(request)
        try:
            return super().read(request)
        finally:
            release_pages(self.slide.slide)

    def associated(self, name: str, pixels: str) -> Message:
        try:
            return super().associated(name, pixels)
        finally:
            release_pages(self.slide.slide)

    def _read_in_child(self, request: Read) -> Message:
        child = self._child = self._child or ChildWorker(self.slide.threads)
        regions = [region._asdict() for region in request.regions]
        try:
            if child.slide is not self.slide:
                child.ask({"op": "open", **asdict(self.slide)})
                child.slide = self.slide
            return child.ask({**vars(request), "op": "read", "setting": None, "regions": regions})
        except ChildProcessError:
            self._child = None
            raise

    def decode(self, request: Read, setting: str, buffer: Pixels) -> Message:
        runs = self.reader.runs(request.regions)
        self._device.clear(buffer.size // 3 * MOST_CHANNELS)
        shapes: list[tuple[int, ...]] = []

        def read_all() -> None:
            offset = 0
            for run in runs:
                # nvImageCodec does the work, on its own threads: more of cuCIM's workers would only idle.
                for image in self.reader.batches(run, request.batch, "cuda", workers=1):
                    array = getattr(image, "__cuda_array_interface__", None)
                    if array is None:
                        raise RuntimeError("cuslide2 returned no device memory")
                    if not array["typestr"].endswith("u1"):
                        raise Unavailable(f"the samples are {array['typestr']}, not 8-bit")
                    shapes.append(array["shape"])
                    size = math.prod(array["shape"])
                    self._device.copy_in(offset, array["data"][0], size)
                    offset += size
            self._device.wait()

        answer = timed(read_all)
        rest = np.empty(sum(map(math.prod, shapes)), np.uint8)
        self._device.download_into(rest)
        patches: list[Pixels] = []
        for shape in shapes:
            patches.extend(rest[: math.prod(shape)].reshape(-1, *shape[-3:]))
            rest = rest[math.prod(shape) :]
        if len(patches) != len(request.regions):
            raise RuntimeError(f"cuCIM returned {len(patches)} patches of {len(request.regions)}")
        for out, patch in zip(split(buffer, request.regions), patches, strict=True):
            place(out, patch)
        return answer


def start() -> Worker:
    if IS_CHILD in os.environ:
        die_with_parent()
    return CucimGpuWorker()
