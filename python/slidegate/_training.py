"""Converts a loader's labels, weights and balance to what the extension takes."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _checks, _columns, _grid
from ._table import PatchTable, numbers

Label = str | int
Balance = Literal["slide", "class", "class-and-slide"]


@dataclass(frozen=True, kw_only=True)
class Jitter:
    """How far a loader may change each patch's colours, at random. Each amount is drawn uniformly.

    Haematoxylin, eosin and DAB are each scaled by a factor within `stain` of 1, and gain or lose up to
    `stain_shift` of optical density. Then the hue turns by up to `hue` of the full circle, and saturation,
    contrast and brightness are each scaled by a factor within their amount of 1.
    """

    stain: float = 0.0
    stain_shift: float = 0.0
    hue: float = 0.0
    saturation: float = 0.0
    contrast: float = 0.0
    brightness: float = 0.0

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _checks.real(field.name, getattr(self, field.name)))


class TrainingOptions(NamedTuple):
    classes: list[str]
    min_annotated: float
    unannotated: str | None
    balance_classes: bool
    class_shares: dict[str, float] | None
    balance_slides: bool
    max_per_slide: int | None
    epoch_size: int | None
    random_positions: bool
    jitter: Jitter

    @classmethod
    def check(
        cls,
        *,
        classes: Iterable[Label],
        min_annotated: float,
        unannotated: Label | None,
        balance: Balance | None,
        class_shares: Mapping[Any, float] | None,
        max_per_slide: int | None,
        epoch_size: int | None,
        random_positions: bool,
        jitter: Jitter | None,
    ) -> "TrainingOptions":
        if balance not in (None, "slide", "class", "class-and-slide"):
            raise ValueError(f"balance must be 'slide', 'class' or 'class-and-slide', not {balance!r}")
        if not isinstance(jitter, Jitter | None):
            raise TypeError(f"jitter must be a slidegate.Jitter, not {type(jitter).__name__}")
        shares = None
        if class_shares is not None:
            pairs = dict(class_shares).items()
            shares = {str(_label(name)): _checks.real("a class's share", share) for name, share in pairs}
        return cls(
            classes=list(map(str, classes)),
            min_annotated=_checks.real("min_annotated", min_annotated),
            unannotated=None if unannotated is None else str(unannotated),
            balance_classes=balance in ("class", "class-and-slide"),
            class_shares=shares,
            balance_slides=balance in ("slide", "class-and-slide"),
            max_per_slide=None if max_per_slide is None else _checks.whole("max_per_slide", max_per_slide, 1),
            epoch_size=None if epoch_size is None else _checks.whole("epoch_size", epoch_size, 1),
            random_positions=bool(random_positions),
            jitter=jitter or Jitter(),
        )


class SlideColumns(NamedTuple):
    """The first three are one value for the slide, or the bytes of an array with one for each patch."""

    rows: int | bytes | None = None
    labels: int | bytes | None = None
    weights: float | bytes | None = None
    annotations: str | bytes | None = None
    """A path, or GeoJSON's text."""


def _label(value: Any) -> Label:
    """Text or an integer. It raises the reason why `value` is neither."""
    if _columns.is_missing(value):
        raise ValueError("is missing")
    if isinstance(value, str):
        return value
    if isinstance(value, int | float | np.number | np.bool_) and float(value).is_integer():
        return int(value)
    raise ValueError(f"is {value!r}, but a class is text or a whole number; take other values by batch.rows")


def _refuse_lookalikes(classes: list[Label]) -> None:
    """One mistyped label would be a class of its own, and balance would give it a whole class's share."""
    spellings: dict[str, Label] = {}
    for name in classes:
        plain = " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split()).rstrip(".")
        if (other := spellings.setdefault(plain, name)) != name:
            raise ValueError(
                f"the labels {other!r} and {name!r} look like one class: correct one, or list both in classes"
            )


def checked_classes(classes: Iterable[Label] | None) -> list[Label] | None:
    if classes is None:
        return None
    if isinstance(classes, str | set | frozenset):
        raise TypeError("classes must be a list, whose order gives each class its index")
    try:
        listed = list(map(_label, classes))
    except ValueError as reason:
        raise ValueError(f"one of the classes {reason}") from None
    if not listed or len(set(map(str, listed))) < len(listed):
        raise ValueError(f"classes must name each class once, not {listed}")
    return listed


class _Values(NamedTuple):
    """The labels or the weights of all slides, in one array."""

    values: NDArray[Any]
    describe: Callable[[int], str]
    places: Sequence[int | slice | NDArray[np.intp]]
    """Where each slide's values are."""

    def for_each_slide(self, converted: NDArray[Any]) -> list[Any]:
        return [
            converted[at].item() if isinstance(at, int) else converted[at].tobytes() for at in self.places
        ]


class TrainingSet:
    """Deals the rows, labels, weights and annotations to the slides."""

    def __init__(self, paths: Sequence[str], table: PatchTable | None) -> None:
        self._paths, self._table = paths, table
        self._rows = table._rows_by_slide() if table else []

    def corners(self) -> Iterable[bytes]:
        """Those of the table."""
        corners = self._table._corners() if self._table else np.empty((0, 2), np.int64)
        return (corners[rows].tobytes() for rows in self._rows)

    def rows(self) -> list[bytes | None]:
        return [rows.astype(np.uint64).tobytes() for rows in self._rows] or [None] * len(self._paths)

    def _values(self, name: str, given: Any) -> _Values:
        if isinstance(given, Mapping | set | frozenset) or not isinstance(given, Iterable):
            raise TypeError(f"{name} must be a list, an array or a column's name, not {type(given).__name__}")
        if table := self._table:
            if isinstance(given, str):
                return _Values(table[given], lambda row: table._describe(given, row), self._rows)
            values = _columns.column(given)
            if values.shape != (len(table),):
                raise ValueError(
                    f"{name} must have one value for each of {len(table)} rows, not {values.shape}"
                )
            return _Values(values, lambda row: f"{name}[{row}]", self._rows)
        if isinstance(given, str):
            raise TypeError(f"{name} names a column, but the loader was given no table")
        entries = _checks.one_each(name, given, len(self._paths))
        parts, places, starts = [np.empty(0, np.int8)], list[int | slice](), [0]
        for entry in entries:
            is_single = np.ndim(entry) == 0
            parts.append(_columns.column([_checks.scalar(entry)] if is_single else entry))
            if parts[-1].ndim != 1:
                raise ValueError(f"{name} must have one value for each slide, or for each of its patches")
            places.append(starts[-1] if is_single else slice(starts[-1], starts[-1] + len(parts[-1])))
            starts.append(starts[-1] + len(parts[-1]))

        def describe(index: int) -> str:
            slide = int(np.searchsorted(starts, index, side="right")) - 1
            return f"{name}[{slide}]" + (
                "" if isinstance(places[slide], int) else f"[{index - starts[slide]}]"
            )

        if any(part.dtype.kind not in "biuf" for part in parts):
            parts = [part.astype(object) for part in parts]
        return _Values(np.concatenate(parts), describe, places)

    def labels(self, given: Any, classes: list[Label] | None) -> tuple[list[Label], list[Any]]:
        """The classes, and each slide's labels as indexes into them."""
        if given is None:
            return classes or [], [None] * len(self._paths)
        labels = self._values("labels", given)
        found, codes = _columns.distinct(labels.values)
        indexes = {str(name): index for index, name in enumerate(classes or [])}
        for code, value in enumerate(found):
            try:
                found[code] = _label(value)
                if classes and str(found[code]) not in indexes:
                    raise ValueError(f"is {value!r}, which is not among the classes {classes}")
            except ValueError as reason:
                raise ValueError(f"{labels.describe(int(np.argmax(codes == code)))} {reason}") from None
        if classes is None:
            are_numbers = all(isinstance(label, int) for label in found)
            classes = sorted(set(found if are_numbers else map(str, found)))
            _refuse_lookalikes(classes)
            indexes = {str(name): index for index, name in enumerate(classes)}
        recoded = np.array([indexes[str(label)] for label in found], np.uint32)
        return classes, labels.for_each_slide(recoded[codes])

    def weights(self, given: Any) -> list[Any]:
        if given is None:
            return [None] * len(self._paths)
        weights = self._values("weights", given)
        if self._table and isinstance(given, str):
            values = self._table._numbers(given)
        else:
            values = numbers(weights.values, weights.describe)
        return weights.for_each_slide(values.astype(np.float64))

    def annotations(self, given: Iterable[Any] | None) -> list[str | bytes | None]:
        if given is None:
            return [None] * len(self._paths)
        if isinstance(given, str | Mapping):
            raise TypeError("annotations must be a list, with a path, GeoJSON or None for each slide")
        converted: list[str | bytes | None] = []
        for slide, entry in enumerate(_checks.one_each("annotations", given, len(self._paths))):
            geojson = _grid.geojson([] if entry is None else entry)
            if geojson is None and not _checks.is_path(entry):
                raise TypeError(f"annotations[{slide}] must be a path, GeoJSON or None, not {entry!r:.60}")
            converted.append(geojson or _checks.path(entry))
        return converted
