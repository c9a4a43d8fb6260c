"""A slide's HDF5 file, and what it records of how it was made."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
from numpy.typing import NDArray

from .. import Slide, __version__
from ._cohort import Entry
from ._settings import Outcome, Refusal, Settings

# Other GPUs and batch sizes move the features of the test picture by less than this share of their length.
_ROUNDING = 0.05


@dataclass(frozen=True)
class Method:
    """The model and the settings, which all the files of a folder have in common."""

    model: str
    """What the user called it. It is not compared, since a model can have several names."""
    settings: dict[str, Any]
    probe: NDArray[np.float32]
    """The start of the features of a test picture. They tell apart models whose code differs."""


@dataclass(frozen=True)
class Grid:
    """A slide's patches, and what the file says of them."""

    coordinates: NDArray[np.int64]
    attributes: dict[str, Any]
    source: dict[str, Any]


def _text(value: str) -> str:
    """HDF5 takes only UTF-8, which a path need not be."""
    return value.encode(errors="backslashreplace").decode()


def source_of(entry: Entry) -> dict[str, Any]:
    """What a slide's features depend on besides the method. Its path does not count, since cohorts move."""
    return {
        "size": os.path.getsize(entry.path) if os.path.isfile(entry.path) else None,
        "slide_mpp": entry.mpp,
        "mask": entry.mask and hashlib.sha256(Path(entry.mask).read_bytes()).hexdigest(),
    }


def attributes(slide: Slide, name: str, settings: Settings) -> dict[str, Any]:
    """What CLAM and TRIDENT look for on `coords`.

    CLAM takes `patch_size` in pixels of `patch_level`, and TRIDENT in pixels of `target_magnification`. Both
    find the right tissue only if those describe the level that is read, even when it is then resampled.
    """
    geometry = slide.patch_geometry(settings.patch_size, **settings.scale)
    extent, downsample = geometry.extent[0], slide.level_downsamples[geometry.level]
    stored = extent / downsample / settings.patch_size
    magnification = (settings.magnification or 10 / (settings.mpp or 1)) * stored
    return {
        "name": _text(name),
        "patch_level": geometry.level,
        "patch_size": round(settings.patch_size * stored),
        "patch_size_level0": round(extent),
        "overlap": round(settings.overlap * stored),
        "target_magnification": round(magnification, 6),
        "level0_magnification": round(magnification * downsample, 6),
        "level0_width": slide.dimensions[0],
        "level0_height": slide.dimensions[1],
    }


def write(
    file: BinaryIO, method: Method, grid: Grid, features: NDArray[np.float32], outcome: Outcome
) -> None:
    with h5py.File(file, "w") as out:
        out.attrs.update(model=_text(method.model), settings=json.dumps(method.settings), probe=method.probe)
        out.attrs.update(slide=_text(outcome.slide), source=json.dumps(grid.source), slidegate=__version__)
        out.attrs["warnings"] = _text(outcome.note)
        out.create_dataset("coords", data=grid.coordinates).attrs.update(grid.attributes)
        out.create_dataset("features", data=features)


def _open(path: Path) -> h5py.File:
    try:
        file = h5py.File(path, locking=False)
    except OSError as error:
        raise Refusal(f"{path} cannot be read ({error}): delete it to make it again") from None
    if not {"model", "settings", "probe", "source"} <= set(file.attrs):
        file.close()
        raise Refusal(f"{path} was not written by this command: choose another --out")
    return file


def _check(file: h5py.File, method: Method) -> None:
    stored, probe = json.loads(file.attrs["settings"]), file.attrs["probe"]
    differences = [
        f"{name} {stored.get(name)}, not {value}"
        for name, value in method.settings.items()
        if stored.get(name) != value and name != "weights"
    ]
    is_same_model = stored["weights"] == method.settings["weights"] and probe.shape == method.probe.shape
    # Other settings change the test picture's features too.
    if is_same_model and not differences:
        is_same_model = np.linalg.norm(probe - method.probe) <= _ROUNDING * np.linalg.norm(probe)
    if not is_same_model:
        differences.insert(0, f"the model {file.attrs['model']}, whose weights or features differ")
    if differences:
        made = "; ".join(differences)
        raise Refusal(f"{file.filename} was made with {made}: use its settings, or choose another --out")


def check_method(path: Path | None, method: Method) -> None:
    """Refuses to go on beside a file that was made in another way."""
    if path is not None:
        with _open(path) as file:
            _check(file, method)


def outcome_of(path: Path, entry: Entry, method: Method) -> Outcome:
    """The outcome of a slide whose file exists. The file is never replaced."""
    try:
        with _open(path) as file:
            _check(file, method)
            stored, given = json.loads(file.attrs["source"]), source_of(entry)
            if None not in (stored["size"], given["size"]) and stored["size"] != given["size"]:
                raise Refusal(f"{path} was made from another slide of this name, {file.attrs['slide']}")
            for name in ("slide_mpp", "mask"):
                if stored[name] != given[name]:
                    raise Refusal(f"{path} was made with another {name}: delete it to make it again")
            return Outcome(entry.name, entry.shown, "done", len(file["coords"]), file.attrs["warnings"])
    except (Refusal, OSError) as error:
        return Outcome(entry.name, entry.shown, "failed", note=str(error))
