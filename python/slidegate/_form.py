"""What the patches of a read have in common: their size, their scale and their transform."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _checks, _native


@dataclass(frozen=True)
class Transform:
    """Makes patches a model's input in one step: resized to `size` square, fp16, channels first.

    Red, green and blue are scaled to run from 0 to 1 and mixed by the rows of `colour`. Then `mean` is
    subtracted, and the result is divided by `std`. The defaults are ImageNet's.

    With `resize`, a patch is resized to that side and its central `size` pixels are kept. `interpolation` is
    the filter of the resizing, in place of the read's.
    """

    size: int
    _: KW_ONLY
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    colour: Sequence[Sequence[float]] = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
    resize: int | None = None
    interpolation: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", _checks.whole("a transform's size", self.size, 1))
        if self.resize is not None:
            object.__setattr__(self, "resize", _checks.whole("a transform's resize", self.resize, self.size))
        for name, shape in (("mean", (3,)), ("std", (3,)), ("colour", (3, 3))):
            terms = np.asarray(getattr(self, name), np.float64)
            if terms.shape != shape or not np.isfinite(terms).all():
                raise ValueError(f"{name} must be finite numbers of shape {shape}, not {terms.tolist()}")
            rows = terms.tolist()
            object.__setattr__(self, name, tuple(map(tuple, rows) if terms.ndim == 2 else rows))
        if 0 in self.std:
            raise ValueError("std must not hold a 0")


@dataclass(frozen=True)
class PatchGeometry:
    """What a patch's size and scale come to on one slide."""

    level: int
    """The level that is read."""
    extent: tuple[float, float]
    """A patch's width and height in level-0 pixels."""
    mpp: tuple[float, float] | None
    """The scale that patches really have, if the slide's is known."""
    resampled: bool
    """Whether the level's pixels are resized."""


class _Scale(NamedTuple):
    level: int
    mpp: tuple[float, float] | None
    magnification: float | None
    tolerance: float | None


def _number(name: str, value: Any) -> float | None:
    if value is not None and (np.ndim(value) or np.asarray(value).dtype.kind not in "iuf"):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return None if value is None else float(value)


class Form:
    """The checked arguments of a read, and the array that they make."""

    def __init__(
        self,
        size: _checks.Size,
        level: int = 0,
        mpp: _checks.Mpp | None = None,
        slide_mpp: _checks.Mpp | None = None,
        transform: Transform | None = None,
        interpolation: str = "bilinear",
        magnification: float | None = None,
        tolerance: float | None = None,
    ) -> None:
        self.interpolation = interpolation
        self.size = _checks.size(size)
        self.level = _checks.whole("level", level, 0)
        self.mpp = _checks.mpp("mpp", mpp)
        self.slide_mpp = _checks.mpp("slide_mpp", slide_mpp)
        self.transform = transform
        self.magnification = _number("magnification", magnification)
        self.tolerance = _number("tolerance", tolerance)
        if self.mpp and self.level:
            raise ValueError("give level or mpp, not both")
        if self.magnification is not None and (self.mpp or self.level):
            raise ValueError(f"give magnification or {'mpp' if self.mpp else 'level'}, not both")
        if transform is None:
            self.patch_shape = (self.size[1], self.size[0], 3)
        elif isinstance(transform, Transform):
            self.patch_shape = (3, transform.size, transform.size)
        else:
            raise TypeError(f"transform must be a slidegate.Transform, not {type(transform).__name__}")
        self.dtype: np.dtype[Any] = np.dtype(np.uint8 if transform is None else np.float16)
        scale = _Scale(self.level, self.mpp, self.magnification, self.tolerance)
        self.native = _native.Form(self.size, scale, self.slide_mpp, transform, str(interpolation))

    def shape(self, count: int) -> tuple[int, int, int, int]:
        return (count, *self.patch_shape)

    def __reduce__(self) -> tuple[Any, ...]:
        scale = (self.level, self.mpp, self.slide_mpp)
        return Form, (
            self.size,
            *scale,
            self.transform,
            self.interpolation,
            self.magnification,
            self.tolerance,
        )
