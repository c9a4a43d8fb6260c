"""Times a `Reader` whose pixels land in host memory, on a pool of processes or of threads."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Generic, TypeVar

import numpy as np

from .processes import PixelFile, ProcessPool
from .protocol import Message, Open, Read, write_pixels
from .reader import Pixels, Reader, as_rgb, split

R = TypeVar("R", bound=Reader)


def timed(work: Callable[[], float | None]) -> Message:
    """The clock readings for `work`, which returns the CPU seconds of any other processes that it used."""
    cpu, wall = time.process_time(), time.perf_counter()
    elsewhere = work() or 0.0
    return {"wall_s": time.perf_counter() - wall, "cpu_s": time.process_time() - cpu + elsewhere}


class HostWorker(Generic[R]):
    """`settings` are among `processes` and `threads`; the first is the default."""

    reader: R

    def __init__(self, kind: type[R], settings: Sequence[str]) -> None:
        self.settings = list(settings)
        self.slide = Open("")
        self._kind = kind
        self._pixels = PixelFile()
        self._processes: ProcessPool | None = None
        self._threads = ThreadPoolExecutor(1)
        self._generation = 0

    def open(self, request: Open) -> Message:
        if hasattr(self, "reader"):
            self.reader.close()
            del self.reader
        if self._generation == 0 or request.threads != self.slide.threads:
            self._threads.shutdown()
            self._threads = ThreadPoolExecutor(request.threads)
            if self._processes is not None:
                self._processes.close()
            if "processes" in self.settings:
                self._processes = ProcessPool(self._kind, request.threads, has_read=self._generation > 0)
        self._generation += 1
        self.slide = request
        self.reader = self._kind(request)
        answer = {"levels": self.reader.levels, "output": "host", **self.reader.describe()}
        return {**answer, "settings": self.settings} if len(self.settings) > 1 else answer

    def read(self, request: Read) -> Message:
        setting = request.setting or self.settings[0]
        if setting not in self.settings:
            raise RuntimeError(f"unknown setting `{setting}`; the settings are {', '.join(self.settings)}")
        for region in request.regions:
            if not 0 <= region.level < len(self.reader.levels):
                raise RuntimeError(f"the reader has no level {region.level}")
        buffer = self._pixels.view(request.pixels, sum(region.nbytes for region in request.regions))
        # This touches every page, and leaves nothing of the last read that could pass for this one.
        buffer.fill(0)
        if request.workload == "viewer":
            return self._view(request, buffer)
        return self.decode(request, setting, buffer)

    def associated(self, name: str, pixels: str) -> Message:
        if name not in self.reader.describe()["associated"]:
            raise RuntimeError(f"the reader finds no {name} image")
        picture = np.ascontiguousarray(as_rgb(self.reader.associated(name)))
        write_pixels(pixels, picture.data)
        return {"width": picture.shape[1], "height": picture.shape[0]}

    def decode(self, request: Read, setting: str, buffer: Pixels) -> Message:
        """The `decode` workload. Batches overlap, and are split when there are too few for every core."""
        regions = request.regions
        chunk = max(1, min(request.batch, len(regions) // (8 * self.slide.threads)))
        if setting == "processes" and self._processes is not None:
            self._processes.prepare(self.slide, self._generation, request, chunk)
            return timed(self._processes.run)
        work = list(zip(regions, split(buffer, regions), strict=True))

        def read_chunk(start: int) -> None:
            for region, out in work[start : start + chunk]:
                self.reader.read_into(region, out, alone=len(work) == 1)

        def read_all() -> None:
            jobs = [self._threads.submit(read_chunk, start) for start in range(0, len(work), chunk)]
            for job in wait(jobs).done:
                job.result()

        return timed(read_all)

    def _view(self, request: Read, buffer: Pixels) -> Message:
        work = list(zip(request.regions, split(buffer, request.regions), strict=True))
        read_s: list[float] = []

        def read_each() -> None:
            for region, out in work:
                began = time.perf_counter()
                self.reader.read_into(region, out, alone=True)
                read_s.append(time.perf_counter() - began)

        return {**timed(read_each), "read_s": read_s}
