"""Reads patches of whole-slide images into NumPy arrays, or straight onto the GPU.

`open` gives one slide, and `Loader` gives batches from many. Importing the package loads no CUDA.
"""

import os as _os
import sys as _sys

from . import _native
from ._device import DeviceArray
from ._form import PatchGeometry, Transform
from ._loader import Batch, Loader, ReadAhead, Skipped, SlideWarning
from ._native import DeviceError, SlideError, StorageError
from ._readers import set_max_open_files
from ._slide import Rejection, Route, Slide, open
from ._storage import Storage
from ._table import PatchTable
from ._training import Jitter

__version__: str = _native.VERSION

PROPERTY_NAME_MPP_X = "openslide.mpp-x"
PROPERTY_NAME_MPP_Y = "openslide.mpp-y"
PROPERTY_NAME_OBJECTIVE_POWER = "openslide.objective-power"
PROPERTY_NAME_VENDOR = "openslide.vendor"

__all__ = [
    "PROPERTY_NAME_MPP_X",
    "PROPERTY_NAME_MPP_Y",
    "PROPERTY_NAME_OBJECTIVE_POWER",
    "PROPERTY_NAME_VENDOR",
    "Batch",
    "DeviceArray",
    "DeviceError",
    "Jitter",
    "Loader",
    "PatchGeometry",
    "PatchTable",
    "ReadAhead",
    "Rejection",
    "Route",
    "Skipped",
    "Slide",
    "SlideError",
    "SlideWarning",
    "Storage",
    "StorageError",
    "Transform",
    "open",
    "set_max_open_files",
]

_native.search_sites([folder for folder in _sys.path if isinstance(folder, str) and _os.path.isabs(folder)])
_os.register_at_fork(
    before=_native.before_fork,
    after_in_parent=_native.after_fork_in_parent,
    after_in_child=_native.after_fork_in_child,
)
