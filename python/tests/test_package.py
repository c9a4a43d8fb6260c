"""What is installed, and what importing it does."""

import ast
import importlib.metadata
import os
from pathlib import Path

import pytest

import slidegate

PINS = Path(__file__).parents[2] / "crates/trial/libraries/pins.txt"


def test_importing_and_reading_load_neither_cuda_nor_torch(python, made, gpu):
    program = """
        import sys, slidegate
        def loaded():
            return "libcuda" in open("/proc/self/maps").read()
        list(slidegate.Loader([sys.argv[1]], 64, batch_size=64))
        print(loaded(), "torch" in sys.modules)
        slidegate.open(sys.argv[1], device=0)
        print(loaded())
    """
    assert python(program, made.path, **gpu).split() == ["False", "False", "True"]


def test_the_stub_names_what_the_extension_has():
    package = Path(slidegate.__file__).parent
    assert (package / "py.typed").exists()

    def declared(body):
        named = (
            node.target.id if isinstance(node, ast.AnnAssign) else getattr(node, "name", "_") for node in body
        )
        return {name for name in named if not name.startswith("_")}

    stub = ast.parse((package / "_native.pyi").read_text()).body
    owners = [(slidegate._native, stub)]
    owners += [
        (getattr(slidegate._native, node.name), node.body) for node in stub if isinstance(node, ast.ClassDef)
    ]
    for owner, body in owners:
        assert declared(body) == {name for name in vars(owner) if not name.startswith("_")}, owner


def test_the_extras_are_the_versions_that_trials_measure():
    if not PINS.exists() or not list(importlib.metadata.distributions(name="slidegate")):
        pytest.skip("it needs the workspace, and the package installed from a wheel")
    rows = [
        line.split() for line in PINS.read_text().splitlines() if line.startswith(("openslide", "nvimgcodec"))
    ]
    pinned = {
        f"{name}=={version};extra=={'cu' + cuda if cuda != '-' else group}"
        for group, name, version, _, cuda, _ in rows
    }
    required = {
        line.translate({ord(mark): None for mark in " '\""})
        for line in importlib.metadata.requires("slidegate")
    }
    assert required == {"numpy>=1.24", *pinned}


def test_the_extras_openslide_is_found_with_no_variables(python, made, tmp_path):
    if not list(importlib.metadata.distributions(name="openslide-bin")):
        pytest.skip("the openslide extra is not installed")
    program = """
        import sys, slidegate
        ours, theirs = (slidegate.open(sys.argv[1], route=route) for route in (None, "openslide"))
        same = ours.read_patches([(-3, 70)], 99) == theirs.read_patches([(-3, 70)], 99)
        print(theirs.route.name, same.all())
        print(next(line for line in open("/proc/self/maps") if "libopenslide" in line).split()[-1])
    """
    *printed, library = python(program, made.path, SLIDEGATE_LIBRARIES=str(tmp_path)).split()
    folder = importlib.metadata.distribution("openslide-bin").locate_file("openslide_bin")
    assert printed == ["openslide", "True"] and os.path.samefile(os.path.dirname(library), folder)
