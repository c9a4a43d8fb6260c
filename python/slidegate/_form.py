"""What the patches of a read have in common: their size, their scale and their transform."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from . import _checks, _native


@dataclass(frozen=True)
class Transform:
    """Makes patches a model's input in one step: resized to `size` square, fp16, channels first.

    Red, green and blue are scaled to run from 0 to 1 and mixed by the rows of `colour`. Then `mean` is
    subtracted, and the result is divided by `std`. The defaults are ImageNet's.
    """

    size: int
    _: KW_ONLY
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    colour: Sequence[Sequence[float]] = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", _checks.whole("a transform's size", self.size, 1))
        for name, shape in (("mean", (3,)), ("std", (3,)), ("colour", (3, 3))):
            terms = np.asarray(getattr(self, name), np.float64)
            if terms.shape != shape or not np.isfinite(terms).all():
                raise ValueError(f"{name} must be finite numbers of shape {shape}, not {terms.tolist()}")
            rows = terms.tolist()
            object.__setattr__(self, name, tuple(map(tuple, rows) if terms.ndim == 2 else rows))
        if 0 in self.std:
            raise ValueError("std must not hold a 0")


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
    ) -> None:
        if interpolation not in ("bilinear", "nearest"):
            raise ValueError(f"interpolation must be 'bilinear' or 'nearest', not {interpolation!r}")
        self.interpolation = interpolation
        self.size = _checks.size(size)
        self.level = _checks.whole("level", level, 0)
        self.mpp = _checks.mpp("mpp", mpp)
        self.slide_mpp = _checks.mpp("slide_mpp", slide_mpp)
        self.transform = transform
        if self.mpp and self.level:
            raise ValueError("give level or mpp, not both")
        if transform is None:
            self.patch_shape = (self.size[1], self.size[0], 3)
        elif isinstance(transform, Transform):
            self.patch_shape = (3, transform.size, transform.size)
        else:
            raise TypeError(f"transform must be a slidegate.Transform, not {type(transform).__name__}")
        self.dtype: np.dtype[Any] = np.dtype(np.uint8 if transform is None else np.float16)
        nearest = interpolation == "nearest"
        self.native = _native.Form(self.size, self.level, self.mpp, self.slide_mpp, transform, nearest)

    def shape(self, count: int) -> tuple[int, int, int, int]:
        return (count, *self.patch_shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Form, (self.size, self.level, self.mpp, self.slide_mpp, self.transform, self.interpolation)
