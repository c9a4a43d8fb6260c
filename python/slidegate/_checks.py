"""Checks what callers pass, and brings it to one form."""

import operator
import os
from collections.abc import Iterable
from numbers import Real
from typing import Any, SupportsIndex, TypeGuard, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native

PathLike = str | os.PathLike[str]
Size = SupportsIndex | tuple[int, int]
Mpp = float | tuple[float, float]

_FARTHEST = 1 << 40
_T = TypeVar("_T")


def whole(name: str, value: Any, least: int, most: int = 2**31 - 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least} to {most}, not {number}")
    return number


def scalar(value: Any) -> Any:
    """Python's own value for one of NumPy's or PyTorch's that has no dimensions."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def real(name: str, value: Any) -> float:
    if not isinstance(number := scalar(value), Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(number)


def one_each(name: str, values: Iterable[_T], slides: int) -> list[_T]:
    listed = list(values) if isinstance(values, Iterable) else [values]
    if len(listed) != slides:
        raise ValueError(f"{name} must have one entry for each of {slides} slides, not {len(listed)}")
    return listed


def size(value: Any) -> tuple[int, int]:
    if np.shape(value) not in ((), (2,)):
        raise ValueError(f"size must be a number or (width, height), not {value!r}")
    width, height = value if np.ndim(value) else (value, value)
    return whole("size", width, 1), whole("size", height, 1)


def mpp(name: str, value: Any) -> tuple[float, float] | None:
    if value is None:
        return None
    pair = np.asarray(value)
    if (
        pair.dtype.kind not in "iuf"
        or pair.shape not in ((), (2,))
        or not np.all(np.isfinite(pair) & (pair > 0))
    ):
        raise ValueError(f"{name} must be a positive number or an (x, y) pair of them, not {value!r}")
    x, y = np.broadcast_to(pair, 2)
    return float(x), float(y)


def is_path(value: object) -> TypeGuard[PathLike]:
    """An open file is not one, though some of fsspec's are path-like too."""
    return isinstance(value, str | bytes | os.PathLike) and not hasattr(value, "seek")


def path(value: PathLike) -> str:
    """An address or an absolute path, which means the same in a worker with another working folder."""
    name = os.fsdecode(value)
    return name if os.path.isabs(name) or _native.is_address(name) else os.path.join(os.getcwd(), name)


def is_coordinate(values: NDArray[Any]) -> NDArray[np.bool_]:
    reals = values.astype(np.float64)
    is_whole: NDArray[np.bool_] = reals == np.floor(reals)
    return is_whole & (np.abs(reals) <= _FARTHEST)


def corners(value: ArrayLike, name: str = "coordinates") -> NDArray[np.int64]:
    array = np.asarray(value)
    if array.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.int64)
    if array.ndim != 2 or array.shape[1] != 2:
        raise ValueError(f"{name} must be (x, y) pairs, of shape (N, 2), not of shape {array.shape}")
    if array.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    sound = is_coordinate(array).all(axis=1)
    if not sound.all():
        row = int(np.argmin(sound))
        raise ValueError(
            f"{name} must be whole numbers within 2**40 of 0, and row {row} is {array[row].tolist()}"
        )
    return array.astype(np.int64)


def corner_array(raw: bytearray) -> NDArray[np.int64]:
    """The (N, 2) array whose bytes the extension gave."""
    return np.frombuffer(raw, np.int64).reshape(-1, 2)


def turns(value: ArrayLike | None, count: int) -> bytes:
    if value is None:
        return bytes(count)
    array = np.asarray(value)
    if array.shape != (count,):
        raise ValueError(f"turns must have one number for each of {count} patches, not shape {array.shape}")
    if count and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() > 7):
        raise ValueError("turns must be integers from 0 to 7")
    return array.astype(np.uint8).tobytes()
