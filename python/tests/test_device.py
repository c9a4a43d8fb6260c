"""Reads to the device, on a real GPU or else on the simulated driver."""

import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import made_slides
import slidegate
from made_slides import scatter

FORMS = {
    "plain": {},
    "level": {"level": 1},
    "turned": {"turns": range(8)},
    "mirrored": {"size": (40, 17), "turns": [0, 1, 2, 3] * 2},
    "mpp": {"mpp": 0.7, "turns": range(8)},
    "enlarged": {"mpp": 0.2, "size": (45, 19)},
    "lanczos": {"mpp": 0.7, "interpolation": "lanczos"},
    "cropped": {"transform": slidegate.Transform(20, resize=27, interpolation="bicubic")},
    "tensor": {"transform": slidegate.Transform(28), "turns": range(8)},
    "tensor-at-mpp": {"transform": slidegate.Transform(28), "mpp": 1.3, "size": (30, 40), "turns": range(8)},
}


@pytest.fixture
def accepting(tmp_path):
    """A policy under which `tiff-cuda` is chosen, whatever the project's own trials have said."""
    return policy_file(tmp_path / "accepting.json", "accept")


@pytest.fixture
def slide(made, gpu, accepting):
    return slidegate.open(made.path, device="cuda", policy=accepting)


@pytest.mark.parametrize("route", ["pinned-cpu", "tiff-cuda"])
@pytest.mark.parametrize("form", FORMS)
def test_the_device_gets_the_hosts_pixels(made, gpu, route, form):
    options = {"size": 36, **FORMS[form]}
    found = slidegate.open(made.path, device=0, route=route).read_patches(scatter(8), **options)
    right = slidegate.open(made.path).read_patches(scatter(8), **options)
    assert (found.shape, found.dtype, found.device) == (right.shape, right.dtype, "cuda:0")
    # One step of fp16 between 2 and 4, or a sum that rounds the other way.
    step = 0.002 if "transform" in options else 1 if "mpp" in options else 0
    assert_allclose(found.numpy().astype(float), right.astype(float), atol=step, rtol=0)


def test_the_edge_of_a_level_that_was_rounded_down_is_the_hosts(gpu, tmp_path):
    path = made_slides.write(tmp_path / "a.tiff", made_slides.stained(0, 403, 400), mpp=(1, 1)).path
    corners = [(383, 380), (400, 0), (390, 390)]
    for size in (1, 4):
        right = slidegate.open(path).read_patches(corners, size, mpp=5)
        found = slidegate.open(path, device=0).read_patches(corners, size, mpp=5).numpy()
        assert_allclose(found.astype(int), right, atol=1, rtol=0)


def test_our_decoder_gives_the_hosts_jpeg_pixels(gpu, tmp_path):
    pytest.importorskip("PIL", reason="Pillow is not installed")
    path = made_slides.write(tmp_path / "a.tiff", made_slides.stained(0, 640, 512), codec="jpeg").path
    options = {"batch_size": 6, "coordinates": [scatter(6)], "device": 0, "decoder": "native"}
    (batch,) = slidegate.Loader([path], 40, **options)
    assert batch.decoded_by == "gpu"
    assert_array_equal(batch.pixels.numpy(), slidegate.open(path).read_patches(scatter(6), 40))


def test_a_read_can_go_elsewhere_than_the_slides_device(made, slide):
    right = made.patches(scatter(3), 16)
    assert slide.route.name == "tiff-cuda" and slide.route.host_only is None
    assert_array_equal(slide.read_patches(scatter(3), 16, device="cpu"), right)
    assert_array_equal(slidegate.open(made.path).read_patches(scatter(3), 16, device="cuda:0").numpy(), right)
    assert_array_equal(slidegate.open(made.path, route="tiff-cuda").read_patches(scatter(3), 16), right)
    assert_array_equal(pickle.loads(pickle.dumps(slide)).read_patches(scatter(3), 16).numpy(), right)
    assert slide.read_patches([], 16).numpy().shape == (0, 16, 16, 3)


def test_patches_outlive_their_slide_and_can_be_refilled(made, slide):
    patches = slide.read_patches(scatter(3), 16)
    assert slide.read_patches(scatter(3, 1), 16, out=patches) is patches
    with pytest.raises(ValueError, match="out is on cuda:0, and device asks for cuda:1"):
        slide.read_patches(scatter(3), 16, out=patches, device=1)
    slide.close()
    assert_array_equal(patches.numpy(), made.patches(scatter(3, 1), 16))


def test_patches_reach_the_host_only_when_asked(slide):
    patches = slide.read_patches(scatter(3), 16)
    for careless in (np.asarray, pickle.dumps):
        with pytest.raises(TypeError, match=r"call numpy\(\)"):
            careless(patches)
    for options in ({"copy": True}, {"dl_device": (2, 1)}, {"dl_device": (1, 0), "copy": False}):
        with pytest.raises(BufferError):
            patches.__dlpack__(**options)
    with pytest.raises(ValueError, match="not an address"):
        patches.__dlpack__(stream=7)
    pytest.importorskip("numpy", minversion="2.1")
    assert_array_equal(np.from_dlpack(patches, device="cpu"), patches.numpy())


def test_the_loader_gives_the_same_batches_on_the_device(many, damaged, gpu, accepting):
    paths, corners = [m.path for m in (*many, damaged)], [[*scatter(9), (70, 5)]] * 6
    options = {"batch_size": 16, "coordinates": corners, "shuffle": True, "augment": True, "on_error": "skip"}
    options["policy"] = accepting
    device, host = (slidegate.Loader(paths, 24, device=place, **options) for place in ("cuda", None))
    for found, right in zip(device, host, strict=True):
        assert_array_equal(found.pixels.numpy(), right.pixels)
    assert device.skipped and [one.coordinates for one in device.skipped] == [
        one.coordinates for one in host.skipped
    ]


def test_without_a_gpu_the_reason_is_given_and_the_host_is_served(python, made):
    program = """
        import sys, slidegate
        slide = slidegate.open(sys.argv[1], device="cuda")
        patches = slide.read_patches([(0, 0)], 8, device="cpu")
        print(slide.route.name, slide.route.rejected[0].kind, patches.shape)
        for work in (
            lambda: slide.read_patches([(0, 0)], 8),
            lambda: slidegate.Loader([sys.argv[1]], 8, batch_size=1, device=0, on_error="skip"),
            lambda: slidegate.open(sys.argv[1], route="tiff-cuda"),
        ):
            try:
                work()
            except slidegate.DeviceError as error:
                print(slide.route.host_only in str(error))
    """
    first, *refusals = python(program, made.path, CUDA_VISIBLE_DEVICES="").splitlines()
    assert first in ("pinned-cpu no-driver (1, 8, 8, 3)", "pinned-cpu no-device (1, 8, 8, 3)")
    assert refusals == ["True"] * 3


def test_public_slides_are_within_tolerance(gpu):
    paths = sorted(Path(os.environ.get("SLIDEGATE_FIXTURES", os.devnull)).glob("**/*.svs"))
    if not paths:
        pytest.skip("SLIDEGATE_FIXTURES holds no Aperio slide")
    compared = 0
    for path in paths:
        try:
            right = slidegate.open(path).read_patches(scatter(16), 256)
        except slidegate.SlideError:
            continue
        found = slidegate.open(path, device=0).read_patches(scatter(16), 256).numpy()
        assert np.abs(found.astype(int) - right).max() <= 5, path
        compared += 1
    assert compared


def policy_file(path, verdict, break_even_batch=None):
    rule = {"format": "generic-tiff", "codec": "deflate", "route": "tiff-cuda", "decoder": None}
    routes = [{**rule, "verdict": verdict, "break_even_batch": break_even_batch}]
    path.write_text(json.dumps({"schema": 1, "routes": routes}))
    return path


def test_a_policy_allows_only_what_it_accepts(made, gpu, tmp_path):
    def route(**options):
        return slidegate.open(made.path, device=0, policy=tmp_path / "policy.json", **options).route

    policy = policy_file(tmp_path / "policy.json", "accept", break_even_batch=32)
    assert [route(batch_size=size).name for size in (None, 32, 31)] == ["tiff-cuda"] * 2 + ["pinned-cpu"]
    policy_file(policy, "keep-cpu")
    assert route().name == "pinned-cpu" and "verdict for generic-tiff deflate is keep-cpu" in str(route())
    options = {"batch_size": 2, "coordinates": [scatter(2)], "device": 0, "policy": policy}
    (batch,) = slidegate.Loader([made.path], 16, **options)
    assert_array_equal(batch.pixels.numpy(), made.patches(scatter(2), 16))
    with pytest.raises(slidegate.SlideError, match="keep-cpu"):
        list(slidegate.Loader([made.path], 16, route="tiff-cuda", **options))
    policy.write_text("{}")
    with pytest.raises(ValueError, match=r"policy\.json: this is not a policy"):
        route()


@pytest.mark.parametrize("route", ["pinned-cpu", "tiff-cuda"])
@pytest.mark.parametrize(
    "form", [{}, {"mpp": 0.7}, {"transform": slidegate.Transform(28)}], ids=["plain", "mpp", "tensor"]
)
def test_the_kernel_jitters_as_the_host_does(many, gpu, route, form):
    stain, colour = (
        {"stain": 0.4, "stain_shift": 0.1},
        {"hue": 0.2, "saturation": 0.5, "contrast": 0.4, "brightness": 0.3},
    )
    paths, options = (
        [made.path for made in many[:2]],
        {"coordinates": [scatter(12)] * 2, "augment": True, **form},
    )

    def pixels(amounts, **where):
        jitter = slidegate.Jitter(**amounts)
        (batch,) = slidegate.Loader(paths, 36, batch_size=24, jitter=jitter, **options, **where)
        return (batch.pixels.numpy() if where else batch.pixels).astype(float)

    # One step of fp16 between 2 and 4, or a value that rounds the other way.
    step = 0.002 if "transform" in form else 1
    for amounts in (stain, colour, stain | colour):
        found, right = pixels(amounts, device=0, route=route), pixels(amounts)
        assert_allclose(found, right, atol=step, rtol=0)
        assert (found != right).mean() < 0.05 and np.abs(found - pixels({})).mean() > 5 * step
