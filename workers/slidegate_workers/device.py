"""The few CUDA driver calls that peers need: device output, pinned memory and streams."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

from .protocol import Unavailable
from .reader import Pixels

STREAM_NON_BLOCKING = 1


class DeviceBuffer:
    """Device memory in the first GPU's primary context, which libraries built on the CUDA runtime share."""

    def __init__(self) -> None:
        self.address = 0
        self._capacity = 0
        self._context = c_void_p()
        self._connect()

    def _connect(self) -> None:
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
            device = c_int()
            self._call("cuInit", 0)
            self._call("cuDeviceGet", byref(device), 0)
            self._call("cuDevicePrimaryCtxRetain", byref(self._context), device)
            self.bind_thread()
        except (OSError, RuntimeError) as error:
            raise Unavailable(f"no usable CUDA driver: {error}") from error

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._driver, name)(*arguments):
            text = c_char_p()
            self._driver.cuGetErrorName(status, byref(text))
            raise RuntimeError(f"{name} failed: {(text.value or b'unknown error').decode()} ({status})")

    def bind_thread(self) -> None:
        """Lets the calling thread use the device."""
        self._call("cuCtxSetCurrent", self._context)

    def new_stream(self) -> c_void_p:
        stream = c_void_p()
        self._call("cuStreamCreate", byref(stream), STREAM_NON_BLOCKING)
        return stream

    def wait_for(self, stream: c_void_p) -> None:
        self._call("cuStreamSynchronize", stream)

    def allocate_pinned(self, size: int) -> int:
        address = c_void_p()
        self._call("cuMemAllocHost_v2", byref(address), c_size_t(size))
        return address.value or 0

    def free_pinned(self, address: int) -> None:
        self._call("cuMemFreeHost", c_void_p(address))

    def clear(self, size: int) -> None:
        """Makes room for `size` bytes, and zeroes them."""
        if size > self._capacity:
            if self._capacity:
                self._capacity = 0
                self._call("cuMemFree_v2", c_uint64(self.address))
            address = c_uint64()
            self._call("cuMemAlloc_v2", byref(address), c_size_t(size))
            self.address, self._capacity = address.value, size
        if size:
            self._call("cuMemsetD8_v2", c_uint64(self.address), ctypes.c_ubyte(0), c_size_t(size))
        self.wait()

    def copy_in(self, offset: int, source: int, size: int) -> None:
        """Copies from device memory that may be freed as soon as this returns."""
        if offset + size > self._capacity:
            raise RuntimeError("the reader returned more pixels than were asked for")
        self._call("cuMemcpyDtoD_v2", c_uint64(self.address + offset), c_uint64(source), c_size_t(size))
        self.wait_for(c_void_p(None))

    def wait(self) -> None:
        """Waits for all work on the device."""
        self._call("cuCtxSynchronize")

    def download_into(self, host: Pixels) -> None:
        """Fills `host`, which must be contiguous, from the start of the buffer."""
        if host.size:
            self._call(
                "cuMemcpyDtoH_v2", c_void_p(host.ctypes.data), c_uint64(self.address), c_size_t(host.size)
            )
