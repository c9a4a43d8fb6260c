"""wsidicom: the second oracle for DICOM, and a peer."""

from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_partial
from wsidicom import WsiDicom
from wsidicom.config import Settings

from .host import HostWorker
from .protocol import Message, Open, Region, Worker
from .reader import Pixels, Reader, mpp_pair

SERIES_INSTANCE_UID = 0x0020_000E


def series_files(slide: Path) -> list[Path]:
    """The DICOM files of a folder, or those of one file's series, with each instance once."""
    instances: dict[str, tuple[str, Path]] = {}
    series = None
    for path in sorted(filter(Path.is_file, (slide if slide.is_dir() else slide.parent).iterdir())):
        try:
            with open(path, "rb") as file:
                header = read_partial(file, stop_when=lambda tag, _vr, _length: tag > SERIES_INSTANCE_UID)
        except InvalidDicomError:
            continue
        instances.setdefault(header.get("SOPInstanceUID"), (header.get("SeriesInstanceUID"), path))
        if path == slide:
            series = header.get("SeriesInstanceUID")
    files = [path for uid, path in instances.values() if slide.is_dir() or uid == series]
    if not files:
        raise RuntimeError(f"{slide} is not a DICOM file, nor a folder that holds one")
    return files


class WsidicomReader(Reader):
    def __init__(self, request: Open) -> None:
        # The whole budget goes to decoded frames. Cached encoded ones would also hide a cold read.
        settings = Settings(decoded_frame_cache_size=request.tile_cache_bytes, encoded_frame_cache_size=0)
        self._threads = request.threads
        self._slide = WsiDicom.open(series_files(Path(request.slide)), settings=settings)
        self._pyramid = self._slide.pyramid
        self._levels = self._pyramid.levels
        self.levels = [(level.size.width, level.size.height) for level in self._levels]

    def describe(self) -> Message:
        groups = {
            "label": self._slide.labels,
            "macro": self._slide.overviews,
            "thumbnail": self._pyramid.thumbnails,
        }
        mpp = self._slide.mpp
        # From the dataset, because wsidicom's own model keeps the rotation and loses a mirroring.
        dataset = self._levels[0].datasets[0]
        dataset = dataset if isinstance(dataset, Dataset) else dataset.as_dataset()
        orientation = dataset.get("ImageOrientationSlide")
        return {
            "mpp": mpp_pair(mpp.width, mpp.height),
            "associated": [name for name, group in groups.items() if group],
            "orientation": [float(cosine) for cosine in orientation] if orientation else None,
        }

    def read(self, region: Region, alone: bool) -> Pixels:
        # wsidicom numbers a level by its power of two, whatever levels are stored. Of several focal planes it
        # would take the middle one, where other readers take the first.
        level = self._levels[region.level]
        pixels: Pixels = self._slide.read_region(
            region.corner,
            level.level,
            region.size,
            z=min(level.focal_planes),
            threads=self._threads if alone else 1,
            as_array=True,
        )
        return pixels

    def associated(self, name: str) -> Pixels:
        if name == "thumbnail":
            picture = self._slide.read_thumbnail(self._pyramid.thumbnails[0].size.to_tuple())
        else:
            picture = self._slide.read_label() if name == "label" else self._slide.read_overview()
        return np.asarray(picture.convert("RGB"))

    def close(self) -> None:
        self._slide.close()


def start() -> Worker:
    # Threads that share one slide now and then get wrong pixels from it, and are slower than processes.
    return HostWorker(WsidicomReader, ["processes"])
