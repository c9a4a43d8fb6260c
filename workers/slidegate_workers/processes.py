"""A pool of forked readers that write to shared memory, as a data loader's workers do."""

import contextlib
import mmap
import multiprocessing
import os
import sys
import time
from dataclasses import dataclass
from multiprocessing.connection import Connection

import numpy as np

from .protocol import Message, Open, Read, Region, checked, die_with_parent, failure
from .reader import Pixels, Reader, split


class PixelFile:
    """The harness's file for pixels. Its pages stay mapped between reads, so that no read waits for them."""

    def __init__(self) -> None:
        self._path = ""
        self._mapped: Pixels = np.empty(0, np.uint8)

    def view(self, path: str, size: int) -> Pixels:
        if path != self._path or size > self._mapped.size:
            with open(path, "r+b") as file:
                pages = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE)
            self._path, self._mapped = path, np.frombuffer(pages, np.uint8)
        return self._mapped[:size]


@dataclass(frozen=True)
class ReadPlan:
    """What each child is to get ready for. `None` in its place starts the reading."""

    slide: Open
    generation: int
    request: Read
    # The regions that a child takes at a time.
    chunk: int


class ProcessPool:
    """A library's threads and handles do not survive a fork, so after `has_read` the children start anew."""

    def __init__(self, reader: type[Reader], size: int, has_read: bool) -> None:
        context = multiprocessing.get_context("spawn") if has_read else multiprocessing.get_context("fork")
        self.size = size
        self._reader = reader
        self._pixels = PixelFile()
        self._next = context.Value("q", 0)
        self._pipes: list[Connection] = []
        for _ in range(size):
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            context.Process(target=self._child, args=(theirs,), daemon=True).start()
            theirs.close()

    def prepare(self, slide: Open, generation: int, request: Read, chunk: int) -> None:
        """Does all that need not be timed. A new `generation` makes each child open the slide again."""
        self._next.value = 0
        share = Open(slide.slide, 1, -(-slide.tile_cache_bytes // self.size))
        self._ask(ReadPlan(share, generation, request, chunk))

    def run(self) -> float:
        """Reads the prepared regions, and returns the CPU seconds that the children used."""
        return sum(float(answer["cpu_s"]) for answer in self._ask(None))

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()

    def _ask(self, plan: ReadPlan | None) -> list[Message]:
        try:
            for pipe in self._pipes:
                pipe.send(plan)
            answers = [pipe.recv() for pipe in self._pipes]
        except (EOFError, OSError):
            # The others may be waiting for a lock that it held, so only a new worker can go on.
            print("a reading process died", file=sys.stderr, flush=True)
            os._exit(1)
        return [checked(answer) for answer in answers]

    def _take(self, chunk: int) -> int:
        with self._next.get_lock():
            start: int = self._next.value
            self._next.value = start + chunk
        return start

    def _child(self, pipe: Connection) -> None:
        die_with_parent()
        self.close()
        reader: Reader | None = None
        opened, chunk = -1, 1
        work: list[tuple[Region, Pixels]] = []
        while True:
            try:
                plan: ReadPlan | None = pipe.recv()
            except EOFError:
                os._exit(0)
            began = time.process_time()
            try:
                if plan is not None:
                    request, chunk = plan.request, plan.chunk
                    if plan.generation != opened:
                        if reader is not None:
                            reader.close()
                            reader = None
                        reader, opened = self._reader(plan.slide), plan.generation
                        # Readers index their tiles at the first read. A bad tile is for timed reads to find.
                        with contextlib.suppress(Exception):
                            reader.read(Region(0, 0, 0, 1, 1), alone=False)
                    regions = request.regions
                    buffer = self._pixels.view(request.pixels, sum(region.nbytes for region in regions))
                    work = list(zip(regions, split(buffer, regions), strict=True))
                elif reader is not None:
                    while (start := self._take(chunk)) < len(work):
                        for region, out in work[start : start + chunk]:
                            reader.read_into(region, out)
                pipe.send({"cpu_s": time.process_time() - began})
            except Exception as error:
                pipe.send(failure(error))
