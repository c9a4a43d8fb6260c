"""What only a real GPU can show: PyTorch's and CuPy's tensors, on streams that really run side by side."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import made_slides
import slidegate
from made_slides import scatter

BATCHES = [scatter(4, seed) for seed in range(48)]
# Clock cycles: about half a second.
LONG = 1_000_000_000

pytestmark = pytest.mark.usefixtures("real_gpu")


@pytest.fixture(params=["pinned-cpu", "tiff-cuda"])
def route(request):
    return request.param


@pytest.fixture
def slide(made, route):
    return slidegate.open(made.path, device=0, route=route)


def test_torch_takes_patches_without_a_copy(torch, slide, made):
    patches = slide.read_patches(scatter(9), (40, 24), device=torch.device("cuda"))
    tensor, other = torch.from_dlpack(patches), torch.as_tensor(patches, device="cuda")
    assert tensor.data_ptr() == other.data_ptr() == patches._memory.address
    assert tensor.is_contiguous() and (tensor.dtype, tensor.device) == (torch.uint8, torch.device("cuda", 0))
    del patches, other
    for corners in BATCHES:
        slide.read_patches(corners, 16)
    assert_array_equal(tensor.cpu(), made.patches(scatter(9), (40, 24)))


def test_the_transform_is_torchs_antialiased_resize(torch, slide, made):
    transform = slidegate.Transform(224)
    found = torch.from_dlpack(slide.read_patches(scatter(5), 256, transform=transform))
    source = torch.from_numpy(made.patches(scatter(5), 256)).permute(0, 3, 1, 2) / 255
    resized = torch.nn.functional.interpolate(source, 224, mode="bilinear", antialias=True)
    mean, std = (torch.tensor(terms)[:, None, None] for terms in (transform.mean, transform.std))
    assert found.dtype == torch.float16
    assert_allclose(found.float().cpu(), (resized - mean) / std, atol=0.002, rtol=0)


def test_cupy_takes_patches_and_gives_room_for_them(slide, made):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    right = made.patches(scatter(9), 16)
    for take in (cupy.from_dlpack, cupy.asarray):
        assert_array_equal(take(slide.read_patches(scatter(9), 16)).get(), right)
    with cupy.cuda.Stream(non_blocking=True):
        assert_array_equal(
            slide.read_patches(scatter(9), 16, out=cupy.empty(right.shape, np.uint8)).get(), right
        )


def overwritten(torch, made, route, slow, take):
    """Copies each batch on a stream that is held up, and drops the batch. Counts the wrong copies."""
    copies = torch.zeros(len(BATCHES), 4, 16, 16, 3, dtype=torch.uint8, device="cuda")
    options = {"batch_size": 4, "coordinates": [np.concatenate(BATCHES)], "device": 0, "route": route}
    with slidegate.Loader([made.path], 16, **options) as loader:
        # Allocating, or loading a kernel, can wait for the whole GPU and so hide a missing wait. The first
        # epoch does all of that.
        for delay in (1, LONG):
            torch.cuda.synchronize()
            for index, batch in enumerate(loader):
                tensor = take(batch.pixels)
                with torch.cuda.stream(slow):
                    if index == 4:
                        torch.cuda._sleep(delay)
                    copies[index].copy_(tensor)
    torch.cuda.synchronize()
    pairs = zip(copies.cpu().numpy(), BATCHES, strict=True)
    return sum((copy != made.patches(corners, 16)).any() for copy, corners in pairs)


def by_dlpack(torch, stream):
    def take(patches):
        with torch.cuda.stream(stream):
            return torch.from_dlpack(patches)

    return take


def test_a_slow_consumer_on_another_stream_sees_no_overwritten_batch(torch, made, route):
    for slow in (torch.cuda.Stream(), torch.cuda.default_stream()):
        assert overwritten(torch, made, route, slow, by_dlpack(torch, slow)) == 0


def test_it_sees_one_when_the_wait_is_removed(torch, made, route):
    """The pixels are complete, but the pool is told of an idle stream instead of the slow one."""
    idle = torch.cuda.Stream()

    def take(patches):
        tensor = by_dlpack(torch, idle)(patches)
        idle.synchronize()
        return tensor

    # A stream that shares a hardware queue with one of the library's holds that up too, so several are tried.
    assert any(overwritten(torch, made, route, torch.cuda.Stream(), take) for _ in range(8))


def test_a_further_stream_or_an_unnamed_one_is_safe_too(torch, made, route):
    slow, idle = torch.cuda.Stream(), torch.cuda.Stream()

    def recorded(patches):
        patches.record_stream(slow)
        return by_dlpack(torch, idle)(patches)

    assert overwritten(torch, made, route, slow, recorded) == 0
    assert overwritten(torch, made, route, slow, lambda patches: torch.as_tensor(patches, device="cuda")) == 0


@pytest.mark.parametrize("named", [False, True])
def test_out_is_written_in_the_order_of_its_stream(torch, slide, made, named):
    out, stream = torch.zeros(4, 16, 16, 3, dtype=torch.uint8, device="cuda"), torch.cuda.Stream()
    before, after = out.clone(), out.clone()
    slide.read_patches(BATCHES[0], 16, out=out)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(LONG // 4)
        before.copy_(out)
    with torch.cuda.stream(torch.cuda.default_stream() if named else stream):
        assert slide.read_patches(BATCHES[1], 16, out=out, stream=stream if named else None) is out
    with torch.cuda.stream(stream):
        after.copy_(out)
    torch.cuda.synchronize()
    assert_array_equal(before.cpu(), made.patches(BATCHES[0], 16))
    assert_array_equal(after.cpu(), made.patches(BATCHES[1], 16))
    with pytest.raises(ValueError, match="contiguous"):
        slide.read_patches(BATCHES[0], 16, out=out.transpose(1, 2))


@pytest.mark.parametrize(("decoder", "tolerance"), [("native", 0), ("nvimgcodec", 5)])
def test_jpeg_is_decoded_on_the_gpu_beside_torch(torch, tmp_path, decoder, tolerance):
    pytest.importorskip("PIL", reason="Pillow is not installed")
    path = made_slides.write(
        tmp_path / "a.tiff", made_slides.stained(0, 1024, 1024), codec="jpeg", tile=256
    ).path
    right = slidegate.open(path).read_patches(scatter(70), 256)
    (batch,) = slidegate.Loader(
        [path], 256, batch_size=70, coordinates=[scatter(70)], device=0, decoder=decoder
    )
    assert batch.decoded_by in ("gpu", "hybrid", "gpu+hybrid")
    assert np.abs(torch.from_dlpack(batch.pixels).cpu().numpy().astype(int) - right).max() <= tolerance


def test_tensors_may_outlive_the_interpreter(torch, python, made):
    program = """
        import sys, torch, slidegate
        batches = iter(slidegate.Loader([sys.argv[1]], 16, batch_size=8, device=0))
        held = [torch.from_dlpack(next(batches).pixels)]
        held.append(held)
        torch.cuda._sleep(200_000_000)
        print(len(held[0]))
    """
    assert python(program, made.path) == "8"


def test_a_batch_that_jax_took_may_outlive_the_interpreter(python, made):
    pytest.importorskip("jax", reason="JAX is not installed")
    program = """
        import sys, slidegate, jax
        places = set()
        for batch in slidegate.Loader([sys.argv[1]], 16, batch_size=4, device=0):
            array = jax.dlpack.from_dlpack(batch.pixels)
            assert (array == batch.pixels.numpy()).all()
            places.add(batch.pixels._memory.address)
        print(len(places) < 20)
    """
    quiet = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_CPP_MIN_LOG_LEVEL": "3"}
    assert python(program, made.path, **quiet) == "True"


def test_work_on_a_destroyed_stream_still_sees_its_batch(slide, made):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    source = 'extern "C" __global__ void spin(long n) { for (long t = clock64(); clock64() - t < n;); }'
    spin, copy = cupy.RawKernel(source, "spin"), cupy.zeros((4, 16, 16, 3), np.uint8)
    other = cupy.cuda.Stream(non_blocking=True)
    # The first turn allocates and loads kernels, which can wait for the whole GPU.
    for delay in (1, LONG):
        patches = slide.read_patches(BATCHES[0], 16)
        place, stream = patches._memory.address, cupy.cuda.runtime.streamCreateWithFlags(1)
        with cupy.cuda.ExternalStream(stream):
            array = cupy.from_dlpack(patches)
            spin((1,), (1,), (np.int64(delay),))
            cupy.add(array, 0, out=copy)
        cupy.cuda.runtime.streamDestroy(stream)
        del patches, array
        assert place in [slide.read_patches(BATCHES[1], 16, stream=other)._memory.address for _ in range(99)]
        cupy.cuda.Device().synchronize()
        assert_array_equal(copy.get(), made.patches(BATCHES[0], 16))
