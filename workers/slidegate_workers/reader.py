"""What a library must provide to be driven as a host reader, and the pixel helpers that readers share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from .protocol import Message, Open, Region, Unavailable

Pixels = NDArray[np.uint8]

ASSOCIATED = ("label", "macro", "thumbnail")


class Reader(ABC):
    """One open slide. `threads` in the request is how many threads one read may use."""

    levels: list[tuple[int, int]]

    @abstractmethod
    def __init__(self, request: Open) -> None: ...

    @abstractmethod
    def describe(self) -> Message:
        """The answer to `open`, less `levels`, `output` and `settings`."""

    @abstractmethod
    def read(self, region: Region, alone: bool) -> Pixels:
        """A region inside its level. `alone` says that no other read is running, so threads may help."""

    @abstractmethod
    def associated(self, name: str) -> Pixels: ...

    @abstractmethod
    def close(self) -> None: ...

    def read_into(self, region: Region, out: Pixels, alone: bool = False) -> None:
        """Fills `out` with any region; what lies outside the level is white."""
        level, x, y, width, height = region
        left, top = max(x, 0), max(y, 0)
        right, bottom = min(x + width, self.levels[level][0]), min(y + height, self.levels[level][1])
        inside = Region(level, left, top, right - left, bottom - top)
        if inside != region:
            out[:] = 255
        if inside.width > 0 and inside.height > 0:
            place(out[top - y : bottom - y, left - x : right - x], self.read(inside, alone))


def as_rgb(pixels: Pixels) -> Pixels:
    """A view of three channels: grey is repeated and a fourth channel dropped."""
    if pixels.dtype != np.uint8:
        raise Unavailable(f"the samples are {pixels.dtype}, not 8-bit")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.shape[-1] < 3:
        return np.broadcast_to(pixels[..., :1], (*pixels.shape[:-1], 3))
    return pixels[..., :3]


def place(out: Pixels, pixels: Pixels) -> None:
    """Copies what a library returned, refusing a shape that NumPy would quietly stretch to fit."""
    pixels = as_rgb(pixels)
    if pixels.shape != out.shape:
        raise RuntimeError(f"the reader returned shape {pixels.shape} where {out.shape} was asked for")
    out[:] = pixels


def split(buffer: Pixels, regions: Sequence[Region]) -> list[Pixels]:
    """One view for each region, packed one after another."""
    starts = accumulate((region.nbytes for region in regions), initial=0)
    return [
        buffer[at : at + r.nbytes].reshape(r.height, r.width, 3)
        for at, r in zip(starts, regions, strict=False)
    ]


def level0_coordinate(coordinate: int, downsample: float | np.float32) -> int:
    """The level-0 coordinate that truncates to this one, when divided in the precision of `downsample`."""
    guess = math.ceil(coordinate * float(downsample))
    for candidate in (guess, guess + 1, guess - 1):
        if int(type(downsample)(candidate) / downsample) == coordinate:
            return candidate
    raise Unavailable(f"no level-0 coordinate gives {coordinate} at downsample {downsample}")


def mpp_pair(x: object, y: object) -> list[float] | None:
    """The `mpp` answer for two values as a library gave them: null unless both are positive numbers."""
    try:
        pair = [float(str(value).replace(",", ".")) for value in (x, y)]
    except ValueError:
        return None
    return pair if all(0 < value < math.inf for value in pair) else None
