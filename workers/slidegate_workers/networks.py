"""The models: timm's with seeded random weights, or the user's own."""

import difflib
import importlib
import inspect
import math
import os
import sys
from collections import deque
from collections.abc import Mapping
from typing import Any

import torch

from .protocol import Message, Unavailable

# Of a larger output, such as a segmentation, this many evenly spaced values are compared.
MOST_OUTPUTS = 4096


def model_device(on_gpu: bool) -> torch.device:
    """Sets PyTorch up for the device that the models run on."""
    if not on_gpu:
        return torch.device("cpu")
    if not torch.cuda.is_available():
        build = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        raise Unavailable(f"PyTorch {torch.__version__} cannot use the GPU; it {build}")
    torch.backends.cudnn.benchmark = True
    # On the default stream, the model would wait for libraries that use it, and they for the model.
    torch.cuda.set_stream(torch.cuda.Stream())
    return torch.device("cuda:0")


def model_libraries() -> list[Message]:
    """The versions of PyTorch and timm, as far as they have been imported."""
    modules = [sys.modules[name] for name in ("torch", "timm") if name in sys.modules]
    return [{"name": module.__name__, "version": str(module.__version__), "bytes": 0} for module in modules]


def from_timm(name: str, device: torch.device) -> Any:
    try:
        import timm
    except ImportError as error:
        raise Unavailable(f"timm cannot be imported ({error}): run `pip install timm`") from error
    if not timm.is_model(name):
        nearest = difflib.get_close_matches(name, timm.list_models(), 1, 0)[0]
        raise Unavailable(f"timm has no model `{name}`; the nearest is `{nearest}`")
    # Drawing ViT-L's weights takes seconds on a CPU.
    with device:
        return timm.create_model(name, pretrained=False)


def from_user(source: str, name: str) -> Any:
    """A module or a function of a batch; or what `name` returns, if it can be called with no argument."""
    if source.endswith(".py"):
        # As for a script, its neighbours can be imported.
        sys.path.insert(0, os.path.dirname(source))
        source = os.path.basename(source).removesuffix(".py")
    else:
        sys.path.append(os.getcwd())
    found = getattr(importlib.import_module(source), name)
    if isinstance(found, torch.nn.Module):
        return found
    try:
        inspect.signature(found).bind()
    except (TypeError, ValueError):
        return found
    return found()


def rows(output: Any, count: int) -> torch.Tensor:
    """A model's output, or the first of several, with one row for each patch."""
    while isinstance(output, Mapping | list | tuple) and output:
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    if not isinstance(output, torch.Tensor) or output.shape[:1] != (count,):
        raise Unavailable("the model must return a tensor whose first dimension is the batch")
    return output.reshape(count, -1)


class DeviceQueue:
    """Counts the steps that are queued on the GPU. On a CPU, a step is done when its call returns."""

    def __init__(self, on_gpu: bool) -> None:
        self._on_gpu = on_gpu
        self._events: deque[torch.cuda.Event] = deque()

    def mark_step(self) -> None:
        """Marks the end of a step's device work."""
        if self._on_gpu:
            # Waiting for any other kind of event spins, on a core that the reader could use.
            self._events.append(torch.cuda.Event(blocking=True))
            self._events[-1].record()

    def wait(self, unfinished: int) -> None:
        """Returns when at most this many steps have device work left."""
        while len(self._events) > unfinished:
            self._events.popleft().synchronize()


class Network:
    """A model that takes fp16 NCHW batches. It runs at fp16 on a GPU, and at fp32 on a CPU."""

    def __init__(self, spec: str, train: bool, device: torch.device, seed: int) -> None:
        torch.manual_seed(seed)
        source, _, name = spec.rpartition(":")
        self.train = train
        self._model = from_user(source, name) if source else from_timm(name, device)
        self._on_gpu = device.type == "cuda"
        self._dtype = torch.float16 if self._on_gpu else torch.float32
        self._labels: torch.Tensor | None = None
        if isinstance(self._model, torch.nn.Module):
            self._model.to(device, torch.float32 if train else self._dtype)
            self._model.to(memory_format=torch.channels_last).train(train)
        elif train:
            raise Unavailable("only a torch.nn.Module can be trained")
        if train:
            # Fused, the optimiser skips a step that overflowed without the host waiting to hear of it.
            self._optimiser = torch.optim.SGD(
                self._model.parameters(), 1e-3, momentum=0.9, fused=self._on_gpu
            )
            self._scaler = torch.amp.GradScaler(device.type, init_scale=1024, enabled=self._on_gpu)

    def step(self, batch: torch.Tensor) -> torch.Tensor | None:
        """Queues one step. Inference gives the outputs."""
        batch = batch.to(self._dtype).contiguous(memory_format=torch.channels_last)
        if not self.train:
            with torch.inference_mode():
                output = rows(self._model(batch), len(batch))
                return output[:, :: math.ceil(output.shape[1] / MOST_OUTPUTS)].to(torch.float32, copy=True)
        with torch.autocast(batch.device.type, torch.float16, enabled=self._on_gpu):
            output = rows(self._model(batch), len(batch))
            if self._labels is None:
                self._labels = torch.randint(output.shape[1], (len(batch),), device=batch.device)
            loss = torch.nn.functional.cross_entropy(output, self._labels)
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return None
