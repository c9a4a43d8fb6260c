"""Checks the array that a caller wants patches written to."""

import sys
from typing import Any, NamedTuple

import numpy as np

from ._device import CUDA, DEFAULT_STREAM, DeviceArray, stream_handle


class Out(NamedTuple):
    gpu: int | None
    address: int
    stream: int
    """The stream on which the array's library would queue work now."""


def describe(out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Out:
    torch = sys.modules.get("torch")
    is_tensor = torch is not None and isinstance(out, torch.Tensor)
    if is_tensor and out.requires_grad:
        raise ValueError("out must not require a gradient")
    if is_tensor and str(out.dtype) != f"torch.{dtype}":
        raise ValueError(f"out must have dtype {dtype}, not {out.dtype}")
    if is_tensor and out.device.type == "cpu":
        out = out.numpy()

    gpu, stream = None, DEFAULT_STREAM
    if isinstance(out, np.ndarray):
        interface = out.__array_interface__
    elif isinstance(out, DeviceArray):
        # Asking it for its interface would cost a wait.
        gpu = out._gpu
        interface = {"shape": out.shape, "typestr": out.dtype.str, "data": (out._memory.address, False)}
    elif hasattr(out, "__dlpack_device__") and hasattr(out, "__cuda_array_interface__"):
        interface = out.__cuda_array_interface__
        kind, gpu = map(int, out.__dlpack_device__())
        if kind != CUDA:
            raise ValueError(f"out must be in a GPU's own memory, not in DLPack's kind {kind}")
        current = torch.cuda.current_stream(gpu) if torch and is_tensor else interface.get("stream")
        stream = DEFAULT_STREAM if current is None else stream_handle(current)
    else:
        raise TypeError(
            "out must be a NumPy array, a tensor, or an array with both __cuda_array_interface__ and "
            f"__dlpack_device__, not {type(out).__name__}"
        )

    if tuple(interface["shape"]) != shape:
        raise ValueError(f"out must have shape {shape}, not {tuple(interface['shape'])}")
    if np.dtype(interface["typestr"]) != dtype:
        raise ValueError(f"out must have dtype {dtype}, not {np.dtype(interface['typestr'])}")
    address, read_only = interface["data"]
    if read_only:
        raise ValueError("out must be writable")
    if not _is_contiguous(shape, interface.get("strides"), dtype.itemsize):
        raise ValueError("out must be C-contiguous")
    if address % dtype.itemsize:
        raise ValueError("out must be aligned")
    return Out(gpu, address, stream)


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...] | None, step: int) -> bool:
    if strides is None or 0 in shape:
        return True
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != step:
            return False
        step *= length
    return True
