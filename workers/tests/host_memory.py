"""Host memory in place of the device's, for the workers that need a GPU."""

import ctypes

from slidegate_workers import device

allocations = []


def call(_self, name, *arguments):
    values = [getattr(argument, "value", None) for argument in arguments]
    if name.startswith("cuMemAlloc"):
        allocations.append(ctypes.create_string_buffer(values[1]))
        arguments[0]._obj.value = ctypes.addressof(allocations[-1])
    elif name == "cuMemsetD8_v2":
        ctypes.memset(*values)
    elif name.startswith("cuMemcpy"):
        ctypes.memmove(*values)


def use_host_memory(connect=lambda _self: None):
    device.DeviceBuffer._connect = connect
    device.DeviceBuffer._call = call
