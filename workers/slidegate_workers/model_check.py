"""What a model should be given and should give, from the oracle's pixels, and how far a round was from that.

The resizing here is PyTorch's, so it shares no code with the routes' fused transform.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .protocol import Message, Region

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# A patch whose mean error is over this many levels is some other picture.
LOST_ABOVE = 16
# Outputs that differ by less than this share of their size are too near what fp16's rounding does.
LEAST_SPREAD = 0.01


class Preprocess:
    """From RGB8 NHWC to a model's fp16 NCHW input."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.size = size
        self.device = device
        mean, std = (255 * torch.tensor(values, device=device).view(3, 1, 1) for values in (MEAN, STD))
        self.levels = std
        self._scale, self._shift = 1 / std, -mean / std

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        planes = pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        resized = torch.nn.functional.interpolate(planes, self.size, mode="bilinear", antialias=True)
        return torch.addcmul(self._shift, resized, self._scale).half()


def turned(batch: torch.Tensor, turns: torch.Tensor) -> torch.Tensor:
    """Bit 0 of a patch's turn mirrors left and right, bit 1 top and bottom, and bit 2 then transposes."""
    bits = turns.view(-1, 1, 1, 1)
    batch = torch.where(bits & 1 != 0, batch.flip(3), batch)
    batch = torch.where(bits & 2 != 0, batch.flip(2), batch)
    return torch.where(bits & 4 != 0, batch.transpose(2, 3), batch)


def load_inputs(path: str, regions: list[Region], batch: int, preprocess: Preprocess) -> torch.Tensor:
    """The model's input for each region, from the oracle's packed pixels in the file at `path`."""
    pixels = np.empty((batch, regions[0].height, regions[0].width, 3), np.uint8)
    shape = (len(regions), 3, preprocess.size, preprocess.size)
    inputs = torch.empty(shape, dtype=torch.float16, device=preprocess.device)
    with open(path, "rb") as file:
        for part in inputs.split(batch):
            file.readinto(pixels.data)
            part.copy_(preprocess(torch.from_numpy(pixels).to(preprocess.device)))
    return inputs


class Errors:
    """How far inputs were from the oracle's, in 8-bit levels. fp16's rounding is under half of one."""

    def __init__(self, preprocess: Preprocess) -> None:
        self.counts = np.zeros(256, np.int64)
        self.lost = 0
        self.worst_mean = 0.0
        self._levels = preprocess.levels

    def add(self, found: torch.Tensor, expected: torch.Tensor) -> None:
        levels = (found.float() - expected).abs_().mul_(self._levels).nan_to_num_(255).clamp_(max=255)
        means, errors = levels.mean((1, 2, 3)), (levels + 0.5).int()
        if errors.any():
            self.counts += torch.bincount(errors.flatten(), minlength=256).cpu().numpy()
        else:
            self.counts[0] += errors.numel()
        self.lost += int((means > LOST_ABOVE).sum())
        self.worst_mean = max(self.worst_mean, float(means.max()))


class Outputs:
    """The model's outputs for the oracle's pixels.

    With random weights, any input gives nearly the same output, so closeness alone shows nothing.
    Distances are measured against the distance between the outputs of two different patches. On even tissue
    a few levels of brightness make as much, so what an inexact decoder explains is left out.
    """

    def __init__(
        self, step: Callable[[torch.Tensor], Any], inputs: Sequence[torch.Tensor], preprocess: Preprocess
    ) -> None:
        expected = self._expected = torch.cat([step(batch) for batch in inputs])
        self._spread = float((expected - expected.roll(1, 0)).norm(dim=1).median())
        # How far an output moves when each channel in turn is one level brighter.
        shifts = (torch.eye(3, device=expected.device).view(3, 3, 1, 1) / preprocess.levels).half()
        moves = [(step(inputs[0] + shift) - expected[: len(inputs[0])]).norm(dim=1).max() for shift in shifts]
        self._per_level = float(sum(moves))
        self.why_unusable: str | None = None
        if not (expected.isfinite().all() and math.isfinite(self._per_level)):
            self.why_unusable = "the model's outputs are not finite, even for the oracle's pixels"
        elif self._spread <= LEAST_SPREAD * float(expected.norm(dim=1).median()):
            self.why_unusable = "the model gives all but the same output for different patches"

    def drift(self, found: torch.Tensor, order: torch.Tensor, mean_error: float) -> Message:
        """`mean_error` is that of the worst input patch, in levels. At most one level is excused."""
        if self.why_unusable:
            return {"Err": self.why_unusable}
        worst = float((found - self._expected[order]).norm(dim=1).max())
        unexplained = max(0.0, worst - self._per_level * min(mean_error, 1))
        return {"Ok": unexplained / self._spread if math.isfinite(worst) else 1e9}
