"""DLPack and the order of streams, on a simulated driver whose consumers are as slow as can be."""

import ctypes
import gc
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import slidegate
from made_slides import scatter

BATCHES = [scatter(4, seed) for seed in range(12)]
pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
rename = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
USED = b"used_dltensor"


class AsHost:
    """The simulated GPU's memory is the host's, so a tensor that is relabelled can go to real consumers."""

    def __init__(self, patches, versioned):
        self.patches, self.versioned = patches, versioned

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **options):
        capsule = self.patches.__dlpack__(max_version=(1, 0) if self.versioned else None)
        tensor = (
            pointer(capsule, b"dltensor_versioned") + 32 if self.versioned else pointer(capsule, b"dltensor")
        )
        device = (ctypes.c_int32 * 2).from_address(tensor + 8)
        assert tuple(device) == self.patches.__dlpack_device__() == (2, 0)
        device[0] = 1
        return capsule


@pytest.fixture
def slide(made, simulator):
    slidegate._readers._reader.cache_clear()
    return slidegate.open(made.path, device=0, route="tiff-cuda")


def address(capsule):
    return ctypes.c_void_p.from_address(pointer(capsule, b"dltensor")).value


@pytest.mark.parametrize("consumer", ["numpy", "torch"])
@pytest.mark.parametrize("versioned", [False, True])
@pytest.mark.parametrize("transform", [None, slidegate.Transform(10)])
def test_a_tensor_shares_the_memory_and_keeps_it(request, slide, consumer, versioned, transform):
    if consumer == "numpy":
        library = pytest.importorskip("numpy", minversion="2.1" if versioned else None)
    else:
        library = request.getfixturevalue("torch")
    patches = slide.read_patches(BATCHES[0], (16, 12), transform=transform)
    right, place = patches.numpy(), patches._memory.address
    tensor = np.asarray(library.from_dlpack(AsHost(patches, versioned)))
    del patches

    def reused(count):
        return place in [
            held._memory.address for held in [slide.read_patches(BATCHES[1], 16) for _ in range(count)]
        ]

    assert tensor.ctypes.data == place and not reused(8)
    assert_array_equal(tensor, right, strict=True)
    del tensor
    assert reused(16)


def overwritten(made, simulator, batches, stream, take):
    """Queues a copy of each batch on a slow stream and drops the batch. Counts the wrong copies."""
    copies = np.zeros((len(batches), 4, 16, 16, 3), np.uint8)
    options = {"coordinates": [np.concatenate(batches)], "device": 0, "route": "tiff-cuda"}
    loader = slidegate.Loader([made.path], 16, batch_size=4, **options)
    for copy, batch in zip(copies, loader, strict=True):
        tensor, place = take(batch.pixels)
        simulator.slow_copy(stream, copy.ctypes.data, place, copy.nbytes)
        del batch, tensor
    loader.close()
    simulator.cuCtxSynchronize()
    return sum(
        (copy != made.patches(corners, 16)).any() for copy, corners in zip(copies, batches, strict=True)
    )


def by_dlpack(stream):
    return lambda patches: (capsule := patches.__dlpack__(stream=stream), address(capsule))


def test_a_slow_consumer_sees_no_overwritten_batch_until_the_wait_is_removed(made, simulator):
    slow, batches = simulator.slow_stream(1), BATCHES * 8
    assert overwritten(made, simulator, batches, slow, by_dlpack(slow)) == 0
    # Naming the default stream takes away the wait for the one that is used.
    assert overwritten(made, simulator, batches, slow, by_dlpack(None)) > 0

    def recorded(patches):
        patches.record_stream(slow)
        return by_dlpack(None)(patches)

    assert overwritten(made, simulator, batches, slow, recorded) == 0


@pytest.mark.parametrize("stream", [None, 0, 1, 2])
def test_every_name_of_the_default_stream_is_honoured(made, simulator, stream):
    waits = simulator.slow_waits(None)
    assert overwritten(made, simulator, BATCHES * 8, None, by_dlpack(stream)) == 0
    assert simulator.slow_waits(None) == waits + len(BATCHES) * 8


def test_a_consumer_that_names_no_stream_is_safe_on_any(made, simulator):
    def by_interface(patches):
        interface = patches.__cuda_array_interface__
        assert (interface["shape"], interface["typestr"], interface["strides"]) == (
            (4, 16, 16, 3),
            "|u1",
            None,
        )
        return patches, interface["data"][0]

    for take in (by_interface, by_dlpack(-1)):
        assert overwritten(made, simulator, BATCHES * 8, simulator.slow_stream(1), take) == 0


def test_the_deleter_needs_neither_the_gil_nor_the_first_thread(slide, simulator):
    slow, copy = None, np.zeros(8, np.uint8)
    capsule = slide.read_patches(BATCHES[0], 16).__dlpack__(stream=slow)
    simulator.slow_copy(slow, copy.ctypes.data, address(capsule), copy.nbytes)
    tensor = pointer(capsule, b"dltensor")
    rename(capsule, USED)
    del capsule
    gc.collect()
    assert simulator.slow_pending(slow) == 1
    # ctypes releases the GIL around a call of this kind.
    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p).from_address(tensor + 56)
    (thread := threading.Thread(target=deleter, args=(tensor,))).start()
    thread.join()
    assert simulator.slow_pending(slow) == 0


@pytest.mark.parametrize(
    "ending", ["del patches, capsule", "", "slide.read_patches([(9, 9)], 16, out=patches)"]
)
def test_an_array_may_outlive_the_stream_that_took_it(python, made, simulator, gpu, ending):
    program = f"""
        import ctypes, sys, numpy, slidegate
        driver = ctypes.CDLL("libcuda.so.1")
        driver.slow_stream.restype = handle = ctypes.c_void_p
        doomed, other = driver.slow_stream(1), driver.slow_stream(2)
        slide = slidegate.open(sys.argv[1], device=0, route="tiff-cuda")
        patches = slide.read_patches([(0, 0)], 16)
        capsule, right = patches.__dlpack__(stream=doomed), patches.numpy()
        copy, place, size = numpy.zeros_like(right), patches._memory.address, ctypes.c_size_t(right.nbytes)
        driver.slow_copy(handle(doomed), handle(copy.ctypes.data), handle(place), size)
        driver.slow_destroy(handle(doomed))
        {ending}
        places = {{slide.read_patches([(99, 99)], 16, stream=other)._memory.address for _ in range(20)}}
        print((copy == right).all(), place in places, len(places) <= 4)
    """
    assert python(program, made.path, **gpu) == f"True {ending.startswith('del')} True"


@pytest.mark.parametrize("lasting", [False, True])
def test_a_refill_waits_for_consumers_and_they_for_it(made, slide, simulator, lasting):
    slow, copy = 0 if lasting else simulator.slow_stream(1), np.zeros((4, 16, 16, 3), np.uint8)
    waits = simulator.slow_waits(slow)
    patches = slide.read_patches(BATCHES[0], 16, stream=slow)
    assert simulator.slow_waits(slow) == waits + 1
    simulator.slow_copy(slow, copy.ctypes.data, patches._memory.address, copy.nbytes)
    slide.read_patches(BATCHES[1], 16, out=patches)
    # A stream that may be gone is not told to wait: the thread waits instead.
    assert simulator.slow_waits(slow) == waits + 1 + lasting
    assert_array_equal(copy, made.patches(BATCHES[0], 16))


class Foreign:
    """Another library's array on the simulated GPU."""

    def __init__(self, array, place=(2, 0), **entries):
        self.__cuda_array_interface__ = {**array.__array_interface__, **entries}
        self.__dlpack_device__ = lambda: place


def test_another_librarys_array_is_filled_on_its_stream(made, slide, simulator):
    own, named, out = simulator.slow_stream(1), simulator.slow_stream(2), np.zeros((4, 16, 16, 3), np.uint8)
    for stream, used, unused in ((None, own, named), (named, named, own)):
        waits = [simulator.slow_waits(one) for one in (used, unused)]
        slide.read_patches(BATCHES[0], 16, out=Foreign(out, stream=own), stream=stream, turns=[3] * 4)
        assert simulator.slow_waits(used) > waits[0] and simulator.slow_waits(unused) == waits[1]
        assert_array_equal(out[:, ::-1, ::-1], made.patches(BATCHES[0], 16))
        out[:] = 0
    for bad, words in (
        (Foreign(out, place=(2, 1)), "out is on cuda:1"),
        (Foreign(out, place=(13, 0)), "GPU's own memory"),
        (Foreign(out, data=(out.ctypes.data, True)), "writable"),
        (Foreign(out.transpose(0, 2, 1, 3)), "contiguous"),
        (Foreign(out[:3]), "shape"),
    ):
        with pytest.raises(ValueError, match=words):
            slide.read_patches(BATCHES[0], 16, out=bad, device=0)
    assert not out.any()
