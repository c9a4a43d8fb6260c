"""Columns of values: their distinct values, and the numbers that text stands for."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MISSING = {"", "na", "nan", "n/a", "#n/a", "null"}


class BadValue(ValueError):
    """A value that cannot be used, with its index. The message goes on from the value's name."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


class Distinct:
    """Numbers values in the order in which they first come."""

    def __init__(self) -> None:
        self._codes: defaultdict[Hashable, int] = defaultdict(itertools.count().__next__)

    def encode(self, values: Collection[Any]) -> NDArray[np.int32]:
        return np.fromiter(map(self._codes.__getitem__, values), np.int32, len(values))

    @property
    def values(self) -> list[Any]:
        return list(self._codes)


def distinct(values: NDArray[Any]) -> tuple[list[Any], NDArray[np.int32]]:
    """The distinct values, and each value's index among them."""
    if values.dtype.kind in "biuf":
        found, inverse = np.unique(values, return_inverse=True)
        return found.tolist(), inverse.astype(np.int32)
    numbering = Distinct()
    codes = numbering.encode(values)
    return [value.item() if isinstance(value, np.generic) else value for value in numbering.values], codes


def objects(values: Collection[Any]) -> NDArray[np.object_]:
    return np.fromiter(values, object, len(values))


def column(values: Any) -> NDArray[Any]:
    """A copy as an array. Text is kept as Python's strings, which repeat at no cost."""
    if hasattr(values, "__array__"):
        return np.asarray(values).copy()
    listed = list(values)
    is_numeric = all(issubclass(kind, int | float | np.number) for kind in set(map(type, listed)))
    return np.array(listed) if is_numeric else objects(listed)


def is_missing(value: object) -> bool:
    """None, NaN, pandas's NA, and what spreadsheets and R write for them."""
    return value is None or str(value).strip().lower() in _MISSING or type(value).__name__ == "NAType"


def _read_numbers(texts: Sequence[str], decimal: str) -> NDArray[Any]:
    thousands = ".,'\u2019 \u00a0\u202f".replace(decimal, "")
    digits = rf"(\d*|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)"
    is_number = re.compile(rf"[+-]?(?=[.,]?\d){digits}([{decimal}]\d*)?([eE][+-]?\d+)?").fullmatch
    plain = str.maketrans(decimal, ".", thousands)
    numbers: list[float] = []
    for index, text in enumerate(texts):
        if is_number(text):
            text = text.translate(plain)
            numbers.append(int(text) if len(text) < 19 and text.lstrip("+-").isdecimal() else float(text))
        elif is_missing(text):
            numbers.append(np.nan)
        else:
            raise BadValue(index, "is not a number")
    return np.array(numbers)


def parse_numbers(texts: Sequence[str], decimals: Iterable[str]) -> NDArray[Any]:
    """Reads all the texts with one decimal mark of `decimals`. Two marks that fit must agree."""
    readings, failures = [], []
    for decimal in decimals:
        try:
            readings.append(_read_numbers(texts, decimal))
        except BadValue as failure:
            failures.append(failure)
    if not readings:
        raise max(failures, key=lambda failure: failure.index)
    first, last = readings[0], readings[-1]
    if (differs := (first != last) & ~np.isnan(first)).any():
        index = int(np.argmax(differs))
        raise BadValue(
            index, f"is {first[index]:g} or {last[index]:g}: give the table decimal='.' or decimal=','"
        )
    return first
