"""Installs a group of pinned wheels for another machine, and prunes it to what a trial loads."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PINS = ROOT / "crates/trial/libraries/pins.txt"
# slidegate takes a group as installed when this file holds exactly what it would have written itself.
RECEIPT = "slidegate-requirements.txt"
# What the GPU tests and every trial load. nvTIFF and wsidicom are among these.
ALWAYS = ("openslide", "nvimgcodec", "cupti", "oracles", "dataloader")
PEER_GROUPS = {"cucim-cpu": "cucim", "cucim-gpu": "cucim", "fastslide": "fastslide", "tiffslide": "tiffslide"}
# nvCOMP takes 20 MB however it is packed, so it comes only on request.
OPTIONAL = (*sorted(set(PEER_GROUPS.values())), "nvcomp")
PIP = (sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:")
FROM_THE_HOST = ("numpy", "pillow")
PLATFORMS = ("manylinux1", "manylinux2010", "manylinux2014", *(f"manylinux_2_{n}" for n in range(5, 36)))

UNUSED = {
    "nvimgcodec": [
        "nvidia/nvimgcodec/nvimgcodec_impl.*",
        # libtiff_ext stays: it is how cuslide2 reads a TIFF that nvTIFF refuses.
        *(
            f"nvidia/nvimgcodec/extensions/lib{name}_ext.*"
            for name in ("opencv", "jpeg_turbo", "nvbmp", "nvpnm")
        ),
    ],
    # CUPTI loads these only for its profiling interfaces, not for activity records.
    "cupti": [f"nvidia/*/lib/lib{name}*" for name in ("nvperf", "checkpoint", "pcsamplingutil")],
    "oracles": ["pydicom/data/test_files", "pydicom/data/charset_files"],
    "cucim": ["cucim/skimage", "cucim/core"],
    "nvcomp": ["nvidia/libnvcomp/lib64/libnvcomp_cpu*"],
    "tiffslide": ["yaml/_yaml.*"],
}
UNUSED_EVERYWHERE = ["bin", "nvidia/*/bin", "nvidia/*/include", "*/tests", "**/*.a", "**/*.c", "**/*.pyx"]
CODECS = ("shared", "shared_cython", "imcd", "jpeg", "jpeg8", "ljpeg", "jpeg2k", "htj2k", "deflate", "zlib")


def peer_groups(experiments: Iterable[str]) -> list[str]:
    """The groups that the peers of these built-in experiments need."""
    texts = ((ROOT / f"experiments/{name.lower()}.toml").read_text() for name in experiments)
    lists = " ".join(found for text in texts for found in re.findall(r"(?m)^peers = \[([^\]]*)\]", text))
    return sorted({group for peer, group in PEER_GROUPS.items() if f'"{peer}"' in lists})


def requirements(group: str, python: str, cuda: str) -> str:
    """The group's receipt, as crates/trial/libraries/src/pins.rs makes it."""
    rows = [row for row in map(str.split, PINS.read_text().splitlines()) if row[:1] == [group]]
    text = f"# Python {python}\n" if any(row[3] != "-" for row in rows) else ""
    for _, name, version, pythons, build, _ in rows:
        newer = pythons.endswith("+") and int(python[2:]) >= int(pythons[2:-1])
        if (pythons in ("-", python) or newer) and build in ("-", cuda):
            text += f"{name}=={version}\n"
    return text


def install(group: str, python: str, cuda: str, folder: Path) -> None:
    receipt = requirements(group, python, cuda)
    wheels = [
        line for line in receipt.splitlines() if "==" in line and line.split("==")[0] not in FROM_THE_HOST
    ]
    platforms = [f"--platform={name}_x86_64" for name in PLATFORMS]
    # pip holds a wheel's Python requirement against the interpreter that runs it, not the one asked for.
    target = [f"--python-version={python}", "--ignore-requires-python", *platforms, f"--target={folder}"]
    subprocess.run([*PIP, "--no-deps", *target, *wheels], check=True)
    (folder / RECEIPT).write_text(receipt)
    remove(path for pattern in UNUSED_EVERYWHERE + UNUSED.get(group, []) for path in folder.glob(pattern))
    if group == "oracles":
        prune_imagecodecs(folder)


def install_pure(requirement: str, folder: Path) -> None:
    """Installs a tool that suits any Python, with what it depends on."""
    subprocess.run([*PIP, f"--target={folder}", requirement], check=True)


def prune_imagecodecs(folder: Path) -> None:
    """Keeps the codecs that slides use, and the shared libraries that those name, directly or not."""
    modules = set(folder.glob("imagecodecs/_*.so"))
    kept = [path for path in modules if path.name.split(".")[0][1:] in CODECS]
    unused = (modules - set(kept)) | set(folder.glob("imagecodecs.libs/*"))
    while kept:
        content = kept.pop().read_bytes()
        named = {path for path in unused - modules if path.name.encode() in content}
        unused -= named
        kept += named
    remove(unused)


def remove(paths: Iterable[Path]) -> None:
    for path in list(paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
