"""A model that takes a cohort's batches, and the two contenders that run only beside one."""

import gc
import math
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import slidegate

from . import feeds
from .cohort_archive import Survey, runs
from .cohort_loader import random_corners
from .cohort_rounds import GroupReader, KeptBatch, TimedTurn, Workload
from .model_check import Preprocess
from .model_clock import RoundBatches, clock_round
from .networks import DeviceQueue, Network, model_device, model_libraries
from .patch_pool import IN_ORDER, Job, PatchPool, SlideRegion
from .protocol import Message, Region

# The steps that may be queued on the device, so that it never waits for the host to queue the next.
QUEUED_STEPS = 2


class ModelConsumer:
    """Runs one step for each batch. This serves `clock_round` as well as the loader's turns."""

    def __init__(self, network: Network, resident_batch: torch.Tensor) -> None:
        self.resident_batch = resident_batch
        self._network = network
        self._kept: Any = None
        self._queue = DeviceQueue(resident_batch.is_cuda)
        # Batches that `take` gets before the one that it keeps.
        self.until_kept = -1

    def _step(self, pixels: torch.Tensor, run: bool, keep: bool) -> None:
        if run:
            self._network.step(pixels)
        if keep:
            # After the step, so that a buffer which was reused too soon shows.
            self._kept = pixels.clone()
        self._queue.mark_step()

    def step_on_resident_batch(self) -> None:
        self._step(self.resident_batch, run=True, keep=False)

    def take(self, batch: feeds.Batch, run: bool) -> None:
        self._step(batch.pixels, run, keep=self.until_kept == 0)
        self.until_kept -= 1

    def wait(self, unfinished: int) -> None:
        self._queue.wait(unfinished)

    def use(self, pixels: Any, keep: bool) -> None:
        self._step(torch.from_dlpack(pixels), run=True, keep=keep)
        self.wait(QUEUED_STEPS)

    def finish(self) -> None:
        self.wait(0)
        if self.resident_batch.is_cuda:
            torch.cuda.synchronize()

    def kept(self) -> NDArray[Any]:
        kept, self._kept = self._kept, None
        return np.asarray(kept.contiguous().cpu().numpy())

    def counted(self, taken: int, read: int) -> int:
        return min(taken, read)


class Ceiling:
    """A batch that is on the device already."""

    def __init__(self, consumer: ModelConsumer) -> None:
        self._consumer = consumer

    def turn(self, batches: int, keep: int) -> TimedTurn:
        consumer = self._consumer
        consumer.until_kept = -1
        consumer.finish()
        round_batches = RoundBatches(
            lambda: iter([feeds.Batch(consumer.resident_batch)] * batches), QUEUED_STEPS - 1
        )
        return TimedTurn(batches, *clock_round(round_batches, batches, consumer, ()))

    def close(self) -> None:
        pass


class DataLoaderReader:
    """OpenSlide in PyTorch's DataLoader, on random patches of all its slides."""

    def __init__(
        self, workload: Workload, paths: list[str], pool: PatchPool, consumer: ModelConsumer
    ) -> None:
        self._workload, self._paths, self._consumer = workload, paths, consumer
        preprocess = Preprocess(consumer.resident_batch.shape[-1], consumer.resident_batch.device)
        self._feed = feeds.Pooled("dataloader", paths, pool, preprocess)
        self._random = np.random.default_rng(workload.seed)

    def turn(self, batches: int, keep: int) -> TimedTurn:
        workload, consumer = self._workload, self._consumer
        count, side = batches * workload.batch, workload.patch
        slides = self._random.permutation(max(count, len(self._paths)))[:count] % len(self._paths)
        corners = np.empty((count, 2), np.int64)
        for slide, path in enumerate(self._paths):
            places = np.flatnonzero(slides == slide)
            corners[places] = random_corners(path, workload, len(places), self._random)
        regions = [Region(0, x, y, side, side) for x, y in corners.tolist()]
        work = feeds.Round(regions, order=list(range(count)), batch=workload.batch, slides=slides.tolist())
        consumer.until_kept = keep
        consumer.finish()
        try:
            wall, cpu = clock_round(self._feed.batches_of(work), batches, consumer, self._feed.helpers)
        finally:
            self._feed.stop()
        kept = slice(keep * workload.batch, (keep + 1) * workload.batch)
        return TimedTurn(batches, wall, cpu, KeptBatch(consumer.kept(), slides[kept], corners[kept]))

    def close(self) -> None:
        pass


class SampleDataLoader(feeds.Pooled):
    """OpenSlide in PyTorch's DataLoader, on an archive's sample.

    Each job is adjoining patches of one slide, from the best level for the scale, or else random patches of
    level 0. The device resizes them. As in `Pooled`, one wave of jobs arrives before the clock starts.
    """

    # A job's first patch shares no tile with the one before it, so shorter jobs would be unfair.
    LEAST_JOB = 8

    def __init__(self, workload: Workload, pool: PatchPool, consumer: ModelConsumer) -> None:
        preprocess = Preprocess(consumer.resident_batch.shape[-1], consumer.resident_batch.device)
        super().__init__("dataloader" if workload.shuffled else IN_ORDER, workload.paths, pool, preprocess)
        self._workload, self._consumer = workload, consumer
        self._surveys = [Survey.parse(survey) for survey in workload.surveys]
        self._random = np.random.default_rng(workload.seed)
        self._regions = list(map(self._region_at_origin, workload.paths, self._surveys))

    def _region_at_origin(self, path: str, survey: Survey) -> Region:
        """The level that a slide's patches are read from, and their size on that level."""
        patch, mpp = self._workload.patch, self._workload.mpp
        if mpp is None:
            return Region(0, 0, 0, patch, patch)
        with slidegate.open(path) as slide:
            # The loader too takes a level that is 1% too coarse.
            level = slide.get_best_level_for_downsample(1.01 * mpp / max(survey.mpp))
            width, height = (round(patch * mpp / own / slide.level_downsamples[level]) for own in survey.mpp)
        return Region(level, 0, 0, width, height)

    def _jobs(self, patches: int) -> list[Job]:
        """Jobs of about equal length, which hold so many patches between them."""
        count = self.WAVES * self._pool.size
        stream = runs(self._surveys, self._workload, math.ceil(patches / count), self._random)
        found = ((slide, x, y) for slide, corners in stream for x, y in corners.tolist())
        wanted = [
            SlideRegion(slide, self._regions[slide]._replace(x=x, y=y))
            for slide, x, y in islice(found, patches)
        ]
        # A job's patches are handed over as one tensor, so it ends where their size changes.
        cuts = {patches * index // count for index in range(count + 1)}
        cuts |= {at for at in range(1, patches) if wanted[at].region.size != wanted[at - 1].region.size}
        return [Job(self._library, self._paths, wanted[start:end]) for start, end in pairwise(sorted(cuts))]

    def _batches(self, parts: Iterator[torch.Tensor]) -> Iterator[feeds.Batch]:
        held, size = [], self._workload.batch
        for part in parts:
            held.append(self._preprocess(self._upload(part)))
            while sum(map(len, held)) >= size:
                joined = torch.cat(held)
                held = [joined[size:]]
                yield feeds.Batch(joined[:size])

    def turn(self, batches: int, keep: int) -> TimedTurn:
        size, consumer = self._workload.batch, self._consumer
        batches = max(batches, math.ceil(self.LEAST_JOB * self.WAVES * self._pool.size / size))
        lead, jobs = self._jobs(batches * size)[: self._pool.size], self._jobs(batches * size)
        consumer.until_kept = keep
        consumer.finish()
        try:
            parts = self._pool.run(lead + jobs)
            for _ in lead:
                next(parts)
            round_batches = RoundBatches(lambda: self._batches(parts), batches // self.WAVES + 1)
            wall, cpu = clock_round(round_batches, batches, consumer, self.helpers)
        finally:
            self.stop()
        kept = [patch for job in jobs for patch in job.patches][keep * size : (keep + 1) * size]
        slides = np.array([patch.slide for patch in kept])
        corners = np.array([patch.region.corner for patch in kept])
        return TimedTurn(batches, wall, cpu, KeptBatch(consumer.kept(), slides, corners))

    def close(self) -> None:
        pass


class Models:
    """Each model is built and warmed once, and so are the DataLoader's workers."""

    _consumer: ModelConsumer

    def __init__(self) -> None:
        self._device: torch.device | None = None
        self._consumers: dict[tuple[str, bool], ModelConsumer] = {}
        self._pools: dict[int, PatchPool] = {}

    def consumer(self, request: Message) -> ModelConsumer:
        model, on_gpu = request["model"], request["device"] != "cpu"
        device = self._device = self._device or model_device(on_gpu)
        torch.set_num_threads(1 if on_gpu else request["threads"])
        key = (model["name"], model["train"])
        if key not in self._consumers:
            network = Network(*key, device, model["seed"])
            resident_batch = torch.randn(
                model["batch"], 3, model["size"], model["size"], device=device
            ).half()
            network.step(resident_batch)
            # cuDNN has tried every algorithm by now, some with a large workspace.
            torch.cuda.empty_cache()
            network.step(resident_batch)
            self._consumers[key] = ModelConsumer(network, resident_batch)
            # A collection would otherwise walk all of PyTorch's objects, in somebody's round.
            gc.freeze()
        self._consumer = self._consumers[key]
        return self._consumer

    def libraries(self) -> list[Message]:
        return model_libraries()

    def reader(self, name: str, workload: Workload, paths: list[str]) -> GroupReader:
        if name == "ceiling":
            return Ceiling(self._consumer)
        if workload.threads not in self._pools:
            self._pools[workload.threads] = PatchPool(
                workload.threads, pin=self._consumer.resident_batch.is_cuda
            )
        if workload.surveys:
            return SampleDataLoader(workload, self._pools[workload.threads], self._consumer)
        return DataLoaderReader(workload, paths, self._pools[workload.threads], self._consumer)
