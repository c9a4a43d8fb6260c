"""The contenders of the model workloads. Each turns a list of regions into batches on the model's device."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

import slidegate

from .model_check import Preprocess, turned
from .model_clock import RoundBatches
from .patch_pool import Job, PatchPool, SlideRegion, not_installed
from .protocol import Open, Region, Unavailable


class Batch(NamedTuple):
    """A model's input, and the turn that each patch was given, if any was."""

    pixels: torch.Tensor
    turns: Any = None


@dataclass(frozen=True)
class Round:
    """What to deliver: `order` indexes `regions`, and is a whole number of batches long."""

    regions: list[Region]
    order: list[int]
    batch: int
    augment: bool = False
    seed: int = 0
    setting: str | None = None
    # For each region, which of a cohort's slides it is on.
    slides: list[int] | None = None

    @property
    def wanted(self) -> list[Region]:
        return [self.regions[index] for index in self.order]


class Feed:
    """One contender, on one slide and core count."""

    # Ways to run the reader. The fastest that loses no patch is timed.
    settings: Sequence[str | None] = (None,)
    helpers: Sequence[int] = ()
    # How many times the usual length the contender's rounds are.
    round_factor = 1

    def batches_of(self, work: Round) -> RoundBatches[Batch]:
        raise NotImplementedError

    def stop(self) -> None:
        """Stops whatever a round has left running, even one that failed."""


class Ceiling(Feed):
    def __init__(self, inputs: torch.Tensor) -> None:
        self._inputs = inputs

    def batches_of(self, work: Round) -> RoundBatches[Batch]:
        parts = torch.tensor(work.order, device=self._inputs.device).split(work.batch)
        return RoundBatches(lambda: (Batch(self._inputs.index_select(0, part)) for part in parts), 1)


def wait_until_idle() -> None:
    """Returns when the other threads of this process have stopped working, or soon, if one never does."""
    for _ in range(15):
        began = time.process_time()
        time.sleep(0.01)
        if time.process_time() - began < 0.003:
            return


class Route(Feed):
    """One of our routes, through the package's loader.

    A loader opens its slide as an epoch begins, which in a long run happens in the background. So the epoch
    begins before the clock, with as many blank batches as the loader reads ahead. It then stands still, and
    reads the round's first batch only when the blank ones are taken from it.
    """

    def __init__(
        self, route: str, decoder: str | None, slide: Open, batch: int, prefetch: int, preprocess: Preprocess
    ) -> None:
        self.route = route
        self._slide, self._prefetch, self._size = slide.slide, prefetch, preprocess.size
        self._options: dict[str, Any] = {
            "route": route,
            "decoder": decoder,
            "threads": slide.threads,
            "device": str(preprocess.device),
        }
        self._loader: slidegate.Loader | None = None
        try:
            with slidegate.open(self._slide, batch_size=batch, **self._options) as opened:
                opened.level_route(0)
        except (slidegate.SlideError, slidegate.DeviceError) as error:
            # If that is a fault, the route's gates have failed on it.
            raise Unavailable(str(error)) from error

    def batches_of(self, work: Round) -> RoundBatches[Batch]:
        wanted = work.wanted
        size = wanted[0].size
        # One for us to take, one that waits to be taken, and those in flight. They take only the slide's
        # first pixel, so they cost next to nothing.
        blanks = np.full(((self._prefetch + 2) * work.batch, 2), np.subtract(1, size))
        self._loader = slidegate.Loader(
            [self._slide],
            size,
            batch_size=work.batch,
            coordinates=[np.concatenate([blanks, [region.corner for region in wanted]])],
            transform=slidegate.Transform(self._size),
            augment=work.augment,
            prefetch=self._prefetch,
            seed=work.seed,
            rank=0,
            world_size=1,
            **self._options,
        )
        batches = iter(self._loader)
        next(batches)
        wait_until_idle()

        def convert(batch: slidegate.Batch) -> Batch:
            return Batch(torch.from_dlpack(batch.pixels), batch.turns if work.augment else None)

        def start() -> Iterator[Batch]:
            for _ in range(self._prefetch + 1):
                next(batches)
            return map(convert, batches)

        return RoundBatches(start, self._prefetch)

    def stop(self) -> None:
        if self._loader is not None:
            self._loader.close()


def assemble(parts: Iterator[torch.Tensor], work: Round, preprocess: Preprocess) -> Iterator[Batch]:
    """Joins runs of RGB8 patches into batches, and resizes and turns those on the device."""
    held: list[torch.Tensor] = []
    for part in parts:
        while len(part):
            room = work.batch - sum(map(len, held))
            held.append(part[:room])
            part = part[room:]
            if len(held[-1]) == room:
                pixels, held = preprocess(torch.cat(held)), []
                turns = torch.randint(8, (work.batch,), device=pixels.device) if work.augment else None
                yield Batch(pixels if turns is None else turned(pixels, turns), turns)


class Pooled(Feed):
    """A library in the DataLoader's workers.

    In a long run each worker reads whole batches, which on JPEG 2000 takes seconds. A round instead splits
    its patches evenly, in `WAVES` jobs to each worker. The clock starts when one more wave has arrived before
    those, so that the time from a worker's last read to the model's input counts at both ends or at neither.
    """

    WAVES = 4
    round_factor = 2

    def __init__(self, library: str, paths: Sequence[str], pool: PatchPool, preprocess: Preprocess) -> None:
        self.helpers = pool.helpers
        self._library, self._paths, self._pool, self._preprocess = library, tuple(paths), pool, preprocess
        self._uploads = torch.cuda.Stream() if preprocess.device.type == "cuda" else None

    def _upload(self, part: torch.Tensor) -> torch.Tensor:
        """Copies beside the model's work, and not after it."""
        if self._uploads is None:
            return part
        with torch.cuda.stream(self._uploads):
            part = part.to(self._preprocess.device, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._uploads)
        part.record_stream(torch.cuda.current_stream())
        return part

    def batches_of(self, work: Round) -> RoundBatches[Batch]:
        wanted = [
            SlideRegion(work.slides[index] if work.slides else 0, work.regions[index]) for index in work.order
        ]
        count = min(self.WAVES * self._pool.size, len(wanted))
        cuts = [len(wanted) * index // count for index in range(count + 1)]
        jobs = [Job(self._library, self._paths, wanted[start:end]) for start, end in pairwise(cuts)]
        lead = jobs[-self._pool.size :]
        parts = self._pool.run(lead + jobs)
        for _ in lead:
            next(parts)
        ahead = len(wanted) // work.batch // self.WAVES + 1
        return RoundBatches(lambda: assemble(map(self._upload, parts), work, self._preprocess), ahead)

    def stop(self) -> None:
        self._pool.run([])


class Cuslide2(Feed):
    """cuCIM's GPU path, through its own batch iterator. In batches of over 64, it loses patches."""

    settings = ("batch-32", "batch-64")

    def __init__(self, slide: Open, preprocess: Preprocess) -> None:
        if preprocess.device.type != "cuda":
            raise Unavailable("it feeds only a model on the GPU")
        try:
            from .cucim_reader import CucimReader, require_plugin
        except ImportError as error:
            raise not_installed("cucim", error) from error
        self._reader, self._preprocess = CucimReader(slide), preprocess
        require_plugin("cuslide2")

    def _copy(self, image: Any) -> torch.Tensor:
        """cuCIM frees an image when the next is asked for. The model's stream is not the default one."""
        array = image.__cuda_array_interface__
        view = {
            "shape": tuple(array["shape"]),
            "typestr": "|u1",
            "data": (array["data"][0], False),
            "version": 2,
        }
        with torch.cuda.stream(torch.cuda.default_stream()):
            part = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=view), device="cuda").clone()
        torch.cuda.default_stream().synchronize()
        part.record_stream(torch.cuda.current_stream())
        return part.view(-1, *part.shape[-3:])[..., :3]

    def batches_of(self, work: Round) -> RoundBatches[Batch]:
        (run,) = self._reader.runs(work.wanted)
        size = min(work.batch, int(str(work.setting).removeprefix("batch-")))

        def start() -> Iterator[Batch]:
            images = self._reader.batches(run, size, "cuda", workers=1)
            return assemble(map(self._copy, images), work, self._preprocess)

        return RoundBatches(start, 2)
