"""A network on its device, with its preprocessing."""

import contextlib
import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

import slidegate

from ._settings import Refusal, Settings

Preprocess = Callable[[Image.Image], torch.Tensor]

_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
# Half a level of 255 on average, which allows for rounding and tells one filter from another.
_SAME_PIXELS = 0.5 / 255


class Network(NamedTuple):
    """A model as its library gives it."""

    forward: Callable[[torch.Tensor], Any]
    module: torch.nn.Module | None
    """What holds its weights, if that is known."""
    preprocess: Preprocess | None
    """Its own preprocessing of one picture."""
    transform: slidegate.Transform | None
    """The same as the loader does it. It is used if it gives the pixels of `preprocess`."""


@dataclass(frozen=True)
class Features:
    """A batch's features, which the GPU may still be making."""

    rows: torch.Tensor
    ready: torch.cuda.Event | None

    def wait(self) -> NDArray[np.float32]:
        if self.ready is not None:
            self.ready.synchronize()
        return np.asarray(self.rows.numpy())


def _test_picture(side: int) -> NDArray[np.uint8]:
    """Pink, with waves and with fine detail. It is arithmetic, and so the same under every NumPy."""
    y, x, channel = np.mgrid[:side, :side, :3]
    waves = 30 * np.sin(x / (9 + channel)) * np.cos(y / (13 - channel))
    detail = (x * x * 31 + y * y * 17 + x * y * 7 + channel * 23) % 61 - 30
    return np.asarray(np.array([190, 120, 170]) + waves + detail, np.uint8)


def _transformed(picture: NDArray[np.uint8], transform: slidegate.Transform) -> NDArray[Any]:
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG", compress_level=0)
    with slidegate.open(file, match_openslide=True) as slide:
        return np.asarray(slide.read_patches([(0, 0)], len(picture), transform=transform))


def _agrees(transform: slidegate.Transform, preprocess: Preprocess, picture: NDArray[np.uint8]) -> bool:
    ours, own = _transformed(picture, transform)[0], np.asarray(preprocess(Image.fromarray(picture)))
    if ours.shape != own.shape:
        return False
    return bool(np.abs((ours - own) * np.reshape(transform.std, (3, 1, 1))).mean() <= _SAME_PIXELS)


def _described(transform: slidegate.Transform) -> str:
    names = ("resize", "interpolation", "size", "colour", "mean", "std")
    return ", ".join(f"{name}={getattr(transform, name)}" for name in names)


def _digest(module: torch.nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in module.state_dict().values():
        if isinstance(tensor, torch.Tensor):
            digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


class Model:
    """If `transform` is None, the model takes plain patches on the host, and preprocesses them one by one."""

    def __init__(self, name: str, network: Network, settings: Settings, device: torch.device) -> None:
        self.name, self.device, self._network = name, device, network
        self._type, self.weights = _TYPES[settings.precision], None
        if network.module is not None:
            self.weights = _digest(network.module)
            network.module.to(device, self._type).eval()

        picture, transform = _test_picture(settings.patch_size), network.transform
        if transform and network.preprocess and not _agrees(transform, network.preprocess, picture):
            transform = None
        self.transform = transform
        self.preprocessing = _described(transform) if transform else "its own, on the host"
        patches = _transformed(picture, transform) if transform else picture[None]
        self.probe, again = (self.embed(patches).wait()[0].copy() for _ in range(2))
        if not np.isfinite(self.probe).all():
            raise Refusal(
                f"{name} gives features that are not finite in {settings.precision}: see --precision"
            )
        if np.linalg.norm(self.probe - again) > 0.01 * np.linalg.norm(self.probe):
            raise Refusal(f"{name} gives other features each time for one picture: is it in training mode?")

    def _inputs(self, pixels: Any) -> torch.Tensor:
        if self.transform is None and (preprocess := self._network.preprocess):
            return torch.stack([preprocess(Image.fromarray(patch)) for patch in pixels])
        return torch.from_dlpack(pixels)

    def embed(self, pixels: Any) -> Features:
        """Queues the work for a batch of the loader's."""
        # A function's weights are out of reach, so they are converted as they are used.
        is_mixed = self._network.module is None and self._type != torch.float32
        mixed = torch.autocast(self.device.type, self._type) if is_mixed else contextlib.nullcontext()
        with torch.inference_mode(), mixed:
            try:
                inputs = self._inputs(pixels).to(self.device, torch.float32 if is_mixed else self._type)
                rows = self._network.forward(inputs)
            except torch.cuda.OutOfMemoryError:
                raise Refusal(f"the GPU has no room for {len(pixels)} patches: lower --batch-size") from None
            if isinstance(rows, np.ndarray):
                rows = torch.as_tensor(rows)
            if not isinstance(rows, torch.Tensor) or rows.ndim != 2 or len(rows) != len(pixels):
                given = (
                    f"shape {tuple(rows.shape)}" if isinstance(rows, torch.Tensor) else type(rows).__name__
                )
                raise Refusal(
                    f"{self.name} must give one row of features for each patch, and for {len(pixels)} it "
                    f"gives {given}: wrap it in a function of your own that pools its output"
                )
            if not rows.is_cuda:
                return Features(rows.to(torch.float32, copy=True), None)
            on_host = rows.float().to("cpu", non_blocking=True)
            # A thread that waits for this kind of event sleeps, and leaves its core to the reader.
            (ready := torch.cuda.Event(blocking=True)).record()
            return Features(on_host, ready)
