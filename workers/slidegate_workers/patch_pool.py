"""PyTorch's DataLoader with a worker on each core, which reads patches with OpenSlide or with cuCIM.

It is set up as a careful user would: workers persist and keep their slides open, they hand over 8-bit pixels
in pinned memory, and resizing is left to the device.
"""

import multiprocessing
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from .protocol import Open, Region, Unavailable, checked, failure
from .reader import Pixels, as_rgb

# Patches are read-only arrays, and are only ever copied.
warnings.filterwarnings("ignore", "The given NumPy array is not writable")


def open_with_openslide(path: str, cache_bytes: int = 0) -> Callable[[Region], Pixels]:
    import openslide

    if Path(path).is_dir():
        # OpenSlide takes any one file of a DICOM series, and finds the others beside it.
        files = map(str, sorted(filter(Path.is_file, Path(path).iterdir())))
        path = next((file for file in files if openslide.OpenSlide.detect_format(file) == "dicom"), path)
    try:
        slide = openslide.OpenSlide(path)
    except openslide.OpenSlideError as error:
        # A reason goes into reports, and OpenSlide's own words may quote the slide's metadata.
        raise Unavailable("OpenSlide does not open it") from error
    slide.set_cache(openslide.OpenSlideCache(cache_bytes))
    return lambda region: np.asarray(
        slide.read_region(region.corner, region.level, region.size).convert("RGB")
    )


def open_with_cucim(path: str) -> Callable[[Region], Pixels]:
    from .cucim_reader import CucimReader, require_plugin

    reader = CucimReader(Open(path))
    require_plugin("cuslide")
    return lambda region: as_rgb(reader.read(region, alone=False))


# Each library by the name of its group in `slidegate setup libraries`.
OPENERS: dict[str, Callable[[str], Callable[[Region], Pixels]]] = {
    "dataloader": open_with_openslide,
    "cucim": open_with_cucim,
}
# Random patches are timed with every contender's tile cache off. Patches in order get a cache that holds the
# tiles which neighbours share, and is too small to hold a slide from one round to the next.
IN_ORDER = "dataloader, in order"
OPENERS[IN_ORDER] = partial(open_with_openslide, cache_bytes=8 << 20)


def not_installed(group: str, error: ImportError) -> Unavailable:
    return Unavailable(f"{error}: run `slidegate setup libraries --with {group}`")


class SlideRegion(NamedTuple):
    # An index into the job's slides.
    slide: int
    region: Region


@dataclass(frozen=True)
class Job:
    """What one worker reads and hands over at a time."""

    library: str
    slides: tuple[str, ...]
    patches: list[SlideRegion]


class Patches:
    """The dataset. Its keys are jobs, so the same workers serve every slide."""

    def __init__(self) -> None:
        self._open: dict[str, tuple[tuple[str, ...], list[Callable[[Region], Pixels]]]] = {}

    def __getitem__(self, job: Job) -> Any:
        try:
            if job.library not in self._open or self._open[job.library][0] != job.slides:
                self._open[job.library] = (job.slides, list(map(OPENERS[job.library], job.slides)))
            readers = self._open[job.library][1]
            return torch.utils.data.default_collate([readers[slide](region) for slide, region in job.patches])
        except ImportError as error:
            return failure(not_installed(job.library.partition(",")[0], error))
        except Exception as error:
            # The DataLoader would raise it again with a traceback for its message.
            return failure(error)


def end_with_owner(_worker: int) -> None:
    """The DataLoader would watch a worker's parent, which is the fork server and waits for the worker."""

    def watch() -> None:
        owner = multiprocessing.parent_process()
        assert owner is not None
        owner.join()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


class ServerLost(RuntimeError):
    """The process that workers are forked from has ended. It wrote the cause to standard error."""


class PatchPool:
    def __init__(self, size: int, pin: bool) -> None:
        self.size = size
        self._jobs: list[Job] = []
        self._loader = torch.utils.data.DataLoader(
            Patches(),
            batch_size=None,
            sampler=self._jobs,
            num_workers=size,
            pin_memory=pin,
            prefetch_factor=4,
            persistent_workers=True,
            worker_init_fn=end_with_owner,
            multiprocessing_context="forkserver",
        )
        others = set(multiprocessing.active_children())
        try:
            iter(self._loader)
        except (EOFError, ConnectionError) as error:
            raise ServerLost("the DataLoader's fork server ended before the workers started") from error
        self._workers = set(multiprocessing.active_children()) - others
        self.helpers = [worker.pid for worker in self._workers if worker.pid]

    def is_whole(self) -> bool:
        return all(worker.is_alive() for worker in self._workers)

    def run(self, jobs: list[Job]) -> Iterator[torch.Tensor]:
        """Waits for any jobs that were left unfinished, and starts these."""
        self._jobs[:] = jobs
        return (checked(part) if isinstance(part, dict) else part for part in iter(self._loader))
