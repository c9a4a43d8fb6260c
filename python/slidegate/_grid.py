"""The checked arguments of a grid, and of the mask that it is laid over."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _checks

Mask = _checks.PathLike | Mapping[str, Any] | Sequence[Mapping[str, Any]] | ArrayLike
# A path, GeoJSON's text, or a picture's width, height and pixels.
NativeMask = str | bytes | tuple[int, int, bytes] | None


class Grid(NamedTuple):
    min_tissue: float
    max_enlargement: float
    overlap: int
    edges: bool

    @classmethod
    def check(cls, min_tissue: float, max_enlargement: float, overlap: int, edges: bool) -> "Grid":
        return cls(min_tissue, max_enlargement, _checks.whole("overlap, in pixels,", overlap, 0), bool(edges))


def geojson(value: Any) -> bytes | None:
    """The text of a value that is GeoJSON."""
    value = getattr(value, "__geo_interface__", value)
    is_features = isinstance(value, list | tuple) and all(isinstance(one, Mapping) for one in value)
    if isinstance(value, Mapping) or is_features:
        return json.dumps(value, default=lambda number: np.asarray(number, np.float64).tolist()).encode()
    return None


def mask(value: Any) -> NativeMask:
    if value is None:
        return None
    if _checks.is_path(value):
        return _checks.path(value)
    if text := geojson(value):
        return text
    array = np.asarray(value)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise TypeError(
            f"a mask is a path, GeoJSON or a 2-D array of numbers, not {array.dtype} of shape {array.shape}"
        )
    if array.dtype.kind == "f" and not np.all(array == np.round(array)):
        raise ValueError("a mask holds 0 outside and whole numbers inside: threshold probabilities first")
    return array.shape[1], array.shape[0], (array != 0).tobytes()
