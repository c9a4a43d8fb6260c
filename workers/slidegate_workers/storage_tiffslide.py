"""tiffslide with fsspec on the slides of the storage trial, driven as fast as it goes.

An open slide makes one request at a time, and most of the work is in Python. So it runs on processes:
as many as it takes to keep the cores busy while others wait. Each process keeps to one slide. The clock runs
only while all of them are under way, so neither starting nor opening is timed.
"""

import itertools
import math
import mmap
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import Any

import fsspec
import numpy as np
from tiffslide import TiffSlide

from .cohort_rounds import Workload
from .protocol import Message, Unavailable, answer_requests, checked, die_with_parent, failure, write_pixels
from .storage import Location

MOST_PROCESSES = 256
MOST_PROCESSES_ON_A_CORE = 32
# There are this many times the processes that would just fill the cores, since their waits do not take turns.
SURPLUS = 1.5
BUSY_ENOUGH = 0.85
TRIAL_SHARE = 0.5
POLL_SECONDS = 0.002
# fsspec's default is to fetch 5 MB for each random read. A patch's tiles on one row are neighbours in the
# file, so reading a little ahead saves a request. Whole slides come back to the same rows, which blocks keep.
SHUFFLED_CACHE = {"cache_type": "readahead", "block_size": 64 << 10}
WHOLE_CACHE = {"cache_type": "blockcache", "block_size": 1 << 20}

# The columns of the table that the processes share.
PATCHES, CPU_SECONDS, STOP = range(3)


@dataclass(frozen=True)
class TiffslideJob:
    workload: Workload
    location: Location
    processes: int
    seed: int


def open_slide(job: TiffslideJob, slide: int) -> TiffSlide:
    location = job.location
    address = location.addresses[slide]
    if location.storage in ("local", "mounted"):
        # Given a path, tifffile would resolve its links, and so leave the mount's namespace.
        return TiffSlide(open(address, "rb"))
    # A bucket is read at its endpoint as a public one is, which spares tiffslide s3fs and signing.
    address = address.replace("s3://", f"{location.endpoint}/")
    cache = SHUFFLED_CACHE if job.workload.shuffled else WHOLE_CACHE
    return TiffSlide(fsspec.filesystem("http").open(address, **cache))


def corners(job: TiffslideJob, index: int, size: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """The patches of one process: random ones, or the slide's grid in order from a random row."""
    side, random = job.workload.patch, np.random.default_rng([job.seed, index])
    while job.workload.shuffled:
        yield int(random.integers(size[0] - side + 1)), int(random.integers(size[1] - side + 1))
    columns, rows = size[0] // side, size[1] // side
    for patch in itertools.count(int(random.integers(rows)) * columns):
        yield patch % columns * side, patch // columns % rows * side


class TiffslidePool:
    """A pool that grows as processes are needed. This process opens no slide, so it is safe to fork from."""

    def __init__(self) -> None:
        self._table = np.frombuffer(mmap.mmap(-1, MOST_PROCESSES * 3 * 8), np.float64).reshape(-1, 3)
        self._pipes: list[Connection] = []

    def _grow(self, size: int) -> None:
        context = multiprocessing.get_context("fork")
        for index in range(len(self._pipes), size):
            ours, theirs = context.Pipe()
            self._pipes.append(ours)
            context.Process(target=self._child, args=(index, theirs), daemon=True).start()
            theirs.close()

    def _child(self, index: int, pipe: Connection) -> None:
        die_with_parent()
        row, opened = self._table[index], {}
        while True:
            job: TiffslideJob = pipe.recv()
            try:
                slide, side = index % len(job.location.addresses), job.workload.patch
                address = job.location.addresses[slide]
                if address not in opened:
                    opened[address] = open_slide(job, slide)
                for x, y in corners(job, index, opened[address].dimensions):
                    pixels = opened[address].read_region((x, y), 0, (side, side), as_array=True)
                    row[CPU_SECONDS] = time.process_time()
                    row[PATCHES] += 1
                    if row[STOP]:
                        break
                pipe.send({"patch": {"slide": slide, "x": x, "y": y}, "pixels": pixels})
            except Exception as error:
                row[STOP] = 1
                pipe.send(failure(error))

    def run(self, job: TiffslideJob, seconds: float) -> tuple[Message, list[Message]]:
        """The counts and clock readings, and the last patch of each process."""
        self._grow(job.processes)
        table, pipes = self._table[: job.processes], self._pipes[: job.processes]

        def wait_until(holds: Callable[[], Any]) -> None:
            while not holds() and not table[:, STOP].any():
                if len(multiprocessing.active_children()) < len(self._pipes):
                    raise RuntimeError("a reading process died")
                time.sleep(POLL_SECONDS)

        table[:] = 0
        job.location.evict()
        for pipe in pipes:
            pipe.send(job)
        wait_until(table[:, PATCHES].all)
        served, before, began = job.location.served(), table.copy(), time.perf_counter()
        time.sleep(seconds)
        wait_until(lambda: (table[:, PATCHES] > before[:, PATCHES]).any())
        done, wall = table - before, time.perf_counter() - began
        served = job.location.served(served)
        table[:, STOP] = 1
        last = [checked(answer) for answer in [pipe.recv() for pipe in pipes]]
        slides = len(job.location.addresses)
        by_slide = np.bincount(np.arange(job.processes) % slides, done[:, PATCHES], minlength=slides)
        timing = {
            "patches": int(by_slide.sum()),
            "patches_by_slide": by_slide.tolist(),
            "wall_s": wall,
            "cpu_s": float(done[:, CPU_SECONDS].sum()),
            "served": served,
        }
        return timing, last


class TiffslideWorker:
    def __init__(self) -> None:
        self._pool = TiffslidePool()
        self._processes: dict[int, int] = {}

    def _best_processes(self, workload: Workload, location: Location) -> int:
        """Tries a process on each core, and then as many as would fill the time that those left idle."""

        def trial(processes: int) -> tuple[float, float]:
            job = TiffslideJob(workload, location, processes, workload.seed)
            timing, _ = self._pool.run(job, TRIAL_SHARE * workload.seconds)
            return timing["patches"] / timing["wall_s"], timing["cpu_s"] / timing["wall_s"] / processes

        fewest = min(workload.threads, MOST_PROCESSES)
        rate, busy = trial(fewest)
        if busy >= BUSY_ENOUGH:
            return fewest
        on_a_core = SURPLUS / max(busy, SURPLUS / MOST_PROCESSES_ON_A_CORE)
        more = min(math.ceil(fewest * on_a_core), MOST_PROCESSES)
        return more if trial(more)[0] > rate else fewest

    def load(self, request: Message) -> Message:
        workload, location = Workload(**request["workload"]), Location(**request["location"])
        if location.storage in ("http", "s3") and find_spec("aiohttp") is None:
            raise Unavailable("fsspec needs aiohttp: run `slidegate setup libraries --with aiohttp`")
        if request["id"] not in self._processes:
            self._processes[request["id"]] = self._best_processes(workload, location)
        job = TiffslideJob(workload, location, self._processes[request["id"]], request["seed"])
        timing, last = self._pool.run(job, workload.seconds)
        kept = last[: workload.checked]
        write_pixels(request["pixels"], np.stack([answer["pixels"] for answer in kept]).data)
        return timing | {"setting": f"{job.processes} processes", "sample": [one["patch"] for one in kept]}


def serve() -> None:
    os.environ["TIFFSLIDE_NUM_DECODE_THREADS"] = "1"
    if find_spec("aiohttp"):
        # Every process would otherwise import it for itself.
        fsspec.get_filesystem_class("http")
    worker = TiffslideWorker()
    answer_requests(lambda message: {"libraries": []} if message["op"] == "begin" else worker.load(message))
