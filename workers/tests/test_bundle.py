"""A bundle installs the readers without slidegate, which must then accept them as its own."""

import runpy
import sys

import pytest

from conftest import LIBRARIES, TESTS


@pytest.mark.parametrize("group", ["oracles", "tiffslide", "cucim", "fastslide", "nvimgcodec"])
def test_the_bundle_writes_the_receipt_that_slidegate_does(group):
    if sys.version_info < (3, 11):
        pytest.skip("bundles are for Python 3.11 and later")
    bundle = runpy.run_path(str(TESTS.parents[1] / "ci/bundle/libraries.py"))
    receipt = (LIBRARIES / group / bundle["RECEIPT"]).read_text()
    cuda = "12" if "-cu12" in receipt else "13"
    assert bundle["requirements"](group, f"3.{sys.version_info.minor}", cuda) == receipt


def test_a_bundle_takes_only_its_experiments_peers():
    peer_groups = runpy.run_path(str(TESTS.parents[1] / "ci/bundle/libraries.py"))["peer_groups"]
    assert peer_groups(["svs"]) == ["cucim", "fastslide", "tiffslide"]
    assert peer_groups(["dicom", "fallback", "storage"]) == ["tiffslide"]
