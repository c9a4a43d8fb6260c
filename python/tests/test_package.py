"""What is installed, and what importing it does."""

import ast
import importlib.metadata
import os
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import slidegate

PINS = Path(__file__).parents[2] / "crates/trial/libraries/pins.txt"
EXTRAS = ("cu12", "cu13", "embed", "monai", "openslide", "wsidata")


def required(extra, python):
    """What pip installs with the package and this extra, on that version of Python."""
    environment = {"extra": extra, "python_version": python, "python_full_version": f"{python}.0"}
    listed = map(Requirement, importlib.metadata.requires("slidegate"))
    return {
        f"{one.name}{one.specifier}" for one in listed if not one.marker or one.marker.evaluate(environment)
    }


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
        (f"cu{cuda}" if cuda != "-" else group, f"{name}=={version}")
        for group, name, version, _, cuda, _ in rows
    }
    assert {(extra, one) for extra in EXTRAS for one in required(extra, "3.14") if "==" in one} == pinned
    assert required("", "3.10") == {"numpy>=1.24"}


def test_an_extra_asks_for_nothing_that_has_no_wheel():
    if not list(importlib.metadata.distributions(name="slidegate")):
        pytest.skip("it needs the package installed from a wheel")
    assert (
        required("cu12", "3.15") == required("cu13", "3.15") == required("wsidata", "3.10") == {"numpy>=1.24"}
    )
    assert "wsidata>=0.12" in required("wsidata", "3.11")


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
