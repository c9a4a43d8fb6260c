"""Runs the `infer` and `train` workloads for every contender, so that each model is built and warmed once.

crates/trial/harness/src/protocol/models.rs is the other side of these messages.
"""

import gc
import os
import sys
import traceback
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from . import feeds
from .feeds import Batch, Feed, Round
from .model_check import Errors, Outputs, Preprocess, load_inputs, turned
from .model_clock import clock_round, first_full_round
from .networks import DeviceQueue, Network, model_device, model_libraries
from .patch_pool import PatchPool, ServerLost
from .protocol import Message, Open, Region, parse_regions

# A round's inputs are all kept for checking, so it goes through the regions at most this often.
MOST_PASSES = 4
# A model whose outputs drift by more than this on the oracle's own pixels can judge no contender.
MOST_OWN_DRIFT = 0.1
LIBRARIES = {"openslide-dataloader": "dataloader", "cucim-cpu": "cucim"}


class CheckedConsumer:
    """The model's side of one round."""

    def __init__(self, network: Network, resident_batch: torch.Tensor, kept_inputs: torch.Tensor) -> None:
        self.kept: list[Batch] = []
        self.outputs: list[torch.Tensor | None] = []
        self._network, self._resident_batch, self._kept_inputs = (
            network,
            resident_batch,
            iter(kept_inputs.split(len(resident_batch))),
        )
        self._queue = DeviceQueue(resident_batch.is_cuda)

    def step_on_resident_batch(self) -> None:
        self._network.step(self._resident_batch)
        self._queue.mark_step()

    def take(self, batch: Batch, run: bool) -> None:
        if batch.pixels.shape != self._resident_batch.shape:
            raise RuntimeError(f"the reader gave a batch of shape {tuple(batch.pixels.shape)}")
        if run:
            self.outputs.append(self._network.step(batch.pixels))
        # After the step, so that a buffer which was reused too soon shows.
        self.kept.append(Batch(next(self._kept_inputs).copy_(batch.pixels), batch.turns))
        self._queue.mark_step()

    def wait(self, unfinished: int) -> None:
        self._queue.wait(unfinished)


@dataclass
class ModelContender:
    """A contender's reader, and what has been learnt of it."""

    feed: Feed
    slide: Open
    setting: str | None = None
    # The latest rate with each model.
    batches_per_s: dict[Network, float] = field(default_factory=dict)


class Attempt(NamedTuple):
    """A warm-up at one setting. The fields are in the order in which attempts are ranked."""

    lost_no_patch: bool
    batches_per_s: float
    position: int
    setting: str | None


class ModelWorker:
    """Made by the first `prepare`. The device and the batch size stay the same for a whole run."""

    _network: Network
    _inputs: torch.Tensor

    def __init__(self, request: Message) -> None:
        self._device = model_device(request["device"] == "cuda")
        self._pools: dict[int, PatchPool] = {}
        self._batch, self._size = request["batch"], request["size"]
        self._preprocess = Preprocess(self._size, self._device)
        shape = (MOST_PASSES * len(request["regions"]), 3, self._size, self._size)
        self._kept_inputs = torch.zeros(shape, dtype=torch.float16, device=self._device)
        self._most_batches = len(self._kept_inputs) // self._batch
        self._slide = Open("")
        self._regions: list[Region] = []
        self._networks: dict[tuple[str, bool], Network] = {}
        self._outputs: dict[Network, Outputs | None] = {}
        self._contenders: dict[tuple[str, str | None, bool, int], ModelContender] = {}

    def prepare(self, slide: Open, request: Message) -> Message:
        torch.set_num_threads(1 if self._device.type == "cuda" else slide.threads)
        known, self._slide = slide.slide == self._slide.slide, Open("")
        if not known:
            self._outputs.clear()
            self._regions = parse_regions(request)
            self._inputs = load_inputs(request["pixels"], self._regions, self._batch, self._preprocess)
        self._slide = slide
        key = (request["model"], request["workload"] == "train")
        if key not in self._networks:
            self._networks[key] = Network(*key, self._device, request["seed"])
            self._networks[key].step(self._inputs[: self._batch])
            # cuDNN has tried every algorithm by now, some with a large workspace.
            torch.cuda.empty_cache()
        self._network = self._networks[key]
        if self._network not in self._outputs:
            self._learn_outputs()
        # A collection would otherwise walk all of PyTorch's objects, in somebody's round.
        gc.freeze()
        return {"libraries": model_libraries()}

    def _learn_outputs(self) -> None:
        """Runs the model on the oracle's pixels, and then a round that only the model can get wrong."""
        outputs = None
        if not self._network.train:
            outputs = Outputs(self._network.step, self._inputs.split(self._batch), self._preprocess)
        self._outputs[self._network] = outputs
        own = (self._round(feeds.Ceiling(self._inputs), None, 2, 0)["drift"] or {}).get("Ok", 0)
        if outputs and own > MOST_OWN_DRIFT:
            outputs.why_unusable = f"the model's outputs drift by {own:.2f} on the oracle's own pixels"

    def _make_feed(self, request: Message) -> Feed:
        route, slide = request["route"], self._slide
        if route == "ceiling":
            return feeds.Ceiling(self._inputs)
        if route in LIBRARIES:
            if slide.threads not in self._pools:
                self._pools[slide.threads] = PatchPool(slide.threads, pin=self._device.type == "cuda")
            return feeds.Pooled(LIBRARIES[route], [slide.slide], self._pools[slide.threads], self._preprocess)
        if route == "cucim-gpu":
            return feeds.Cuslide2(slide, self._preprocess)
        return feeds.Route(
            route, request["decoder"], slide, self._batch, request["prefetch"], self._preprocess
        )

    def feed(self, request: Message) -> Message:
        key = (request["route"], request["decoder"], request["repeat"], self._slide.threads)
        is_new = key not in self._contenders
        if is_new or self._contenders[key].slide != self._slide:
            # The old reader is dropped in this request, since the harness charges a request's contender
            # with any change in memory.
            self._contenders.pop(key, None)
            self._contenders[key] = ModelContender(self._make_feed(request), self._slide)
        contender = self._contenders[key]
        seconds = request["seconds"] * contender.feed.round_factor
        run_round = partial(self._round_of_length, contender, seconds, request["seed"])
        if self._network in contender.batches_per_s:
            return run_round()
        self._warm_up(contender, is_new, seconds, request["seed"])
        most_patches = self._most_batches * self._batch
        return first_full_round(
            run_round, lambda answer: answer["wall_s"] > seconds / 2 or answer["patches"] == most_patches
        )

    def _warm_up(self, contender: ModelContender, is_new: bool, seconds: float, seed: int) -> None:
        """Finds the best setting and its rate. Rounds grow from one batch to their full length."""
        tried = []
        for index, setting in enumerate(
            [contender.setting] if contender.batches_per_s else contender.feed.settings
        ):
            contender.setting = setting
            contender.batches_per_s.pop(self._network, None)
            for attempt in range(3):
                answer = self._round_of_length(contender, seconds, seed ^ (3 * index + attempt + 1))
                # A new reader's first batch may be slow only because it is the first.
                if answer["wall_s"] > seconds / 2 and (attempt or not is_new):
                    break
            tried.append(
                Attempt(answer["lost_patches"] == 0, contender.batches_per_s[self._network], index, setting)
            )
        best = max(tried)
        contender.batches_per_s[self._network], contender.setting = best.batches_per_s, best.setting

    def _round_of_length(self, contender: ModelContender, seconds: float, seed: int) -> Message:
        wanted = round(contender.batches_per_s.get(self._network, 0) * seconds)
        count = min(max(wanted, 1), self._most_batches)
        answer = self._round(contender.feed, contender.setting, count, seed)
        contender.batches_per_s[self._network] = count / answer["wall_s"]
        return answer

    def _round(self, feed: Feed, setting: str | None, count: int, seed: int) -> Message:
        random, network = np.random.default_rng(seed), self._network
        passes = [random.permutation(len(self._regions)) for _ in range(MOST_PASSES)]
        order = np.concatenate(passes)[: count * self._batch].tolist()
        consumer = CheckedConsumer(network, self._inputs[: self._batch], self._kept_inputs)
        self._drain()
        try:
            round_batches = feed.batches_of(
                Round(self._regions, order, self._batch, augment=network.train, seed=seed, setting=setting)
            )
            wall, cpu = clock_round(round_batches, count, consumer, feed.helpers)
        finally:
            feed.stop()
        answer = {"patches": len(order), "wall_s": wall, "cpu_s": cpu, "setting": setting}
        return {**answer, "helpers": feed.helpers, **self._check(consumer, order)}

    def _check(self, consumer: CheckedConsumer, order: list[int]) -> Message:
        errors, indices = Errors(self._preprocess), torch.tensor(order, device=self._device)
        for (pixels, turns), part in zip(consumer.kept, indices.split(self._batch), strict=True):
            expected = self._inputs[part]
            if turns is not None:
                expected = turned(expected, torch.as_tensor(turns, device=self._device))
            errors.add(pixels, expected)
        drift, outputs = None, self._outputs[self._network]
        if outputs:
            late = [self._network.step(batch.pixels) for batch in consumer.kept[len(consumer.outputs) :]]
            drift = outputs.drift(torch.cat(consumer.outputs + late), indices, errors.worst_mean)
        return {"errors": errors.counts.tolist(), "lost_patches": errors.lost, "drift": drift}

    def _drain(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    def exit_if_broken(self, error: Exception) -> None:
        """After a fault in CUDA or the death of a worker or its server, only a new process can go on."""
        try:
            self._drain()
            if not isinstance(error, ServerLost) and all(pool.is_whole() for pool in self._pools.values()):
                return
        except RuntimeError:
            pass
        print(traceback.format_exception_only(error)[0].splitlines()[0], file=sys.stderr, flush=True)
        os._exit(1)
