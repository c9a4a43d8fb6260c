#!/usr/bin/env python3
"""Packs one archive that runs trials and the GPU tests on a host with no network and no Rust.

The archive is a plain tar of parts that are packed separately and cached, so a rebuild packs only what
changed and the host unpacks them side by side.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import libraries

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CACHE = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "bundle"
LIMIT_BYTES = 55_000_000
PACKAGE = "libraries/package"

SMALLEST = ["--x86", "--lzma2=preset=9e", "--threads=1"]
# The programs share most of their code, which only one block with a wide window can see.
QUICK = ["--lzma2=preset=6,dict=128MiB", "--threads=1"]


def digest(*pieces: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(piece).digest() for piece in pieces)).hexdigest()[:12]


def part(name: str, key: str, fill: Callable[[Path], object], xz: list[str]) -> Path:
    """The cached part for `key`. If there is none, `fill` writes its files into an empty folder."""
    path = CACHE / f"{name}-{key}.tar.xz"
    if not path.exists():
        print(f"packing {name}", flush=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            content, plain = Path(scratch, "content"), Path(scratch, "part.tar")
            content.mkdir()
            fill(content)
            with tarfile.open(plain, "w") as archive:
                archive.add(content, ".", filter=anonymous)
            subprocess.run(["xz", *xz, plain], check=True)
            libraries.remove(CACHE.glob(f"{name}-*.tar.xz"))
            plain.with_suffix(".tar.xz").rename(path)
    return path


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mtime = int(member.mtime)
    return member


def library_part(group: str, python: str, cuda: str) -> Path:
    key = digest(libraries.requirements(group, python, cuda).encode(), Path(libraries.__file__).read_bytes())
    return part(
        group, key, lambda root: libraries.install(group, python, cuda, root / "libraries" / group), SMALLEST
    )


def build_binaries(profile: str) -> dict[str, Path]:
    """The program, the GPU tests, the benchmarks and the package's module, by their paths in the bundle."""
    packages = [f"--package=slidegate-{name}" for name in ("cli", "kernels", "python")]
    targets = ["--lib", "--bin=slidegate", "--test=gpu", "--test=native", "--examples"]
    cargo = ["cargo", "build", f"--profile={profile}", *packages, *targets]
    output = subprocess.check_output(
        [*cargo, "--message-format=json-render-diagnostics"], cwd=ROOT, text=True
    )
    artifacts = [item for item in map(json.loads, output.splitlines()) if "filenames" in item]
    built = {item["target"]["name"]: Path(item["executable"]) for item in artifacts if item["executable"]}
    (module,) = (item["filenames"][0] for item in artifacts if item["target"]["kind"] == ["cdylib"])
    return {
        "bin/slidegate": built["slidegate"],
        "bin/gpu-tests": built["gpu"],
        "bin/native-tests": built["native"],
        "bin/tune": built["tune"],
        "bin/endurance": built["endurance"],
        f"{PACKAGE}/slidegate/_native.abi3.so": Path(module),
    }


def binaries_part(binaries: dict[str, Path]) -> Path:
    def fill(root: Path) -> None:
        for name, path in binaries.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            subprocess.run(["strip", "-o", root / name, path], check=True)

    return part("bin", digest(*(path.read_bytes() for path in binaries.values())), fill, QUICK)


def python_part(slidegate: Path) -> Path:
    """The package's Python, and its tests laid out as they are in the checkout."""
    package = ROOT / "python/slidegate"
    sources = (path for path in package.rglob("*") if path.suffix in (".py", ".pyi", ".typed"))
    files = {f"{PACKAGE}/slidegate/{path.relative_to(package)}": path for path in sources}
    scripts = ("python/tests/*.*", "python/benchmarks/*.py", "examples/*.py")
    for pattern in (*scripts, "crates/trial/libraries/pins.txt"):
        files |= {f"checkout/{path.relative_to(ROOT)}": path for path in ROOT.glob(pattern)}
    contents = {name: path.read_bytes() for name, path in sorted(files.items())}
    # A trial uses the package in this folder only if this file holds its own reading code.
    code = json.loads(subprocess.check_output([slidegate, "doctor", "--json"]))["environment"]["code"]
    contents[f"{PACKAGE}/slidegate-code.txt"] = code.encode()

    def fill(root: Path) -> None:
        for name, content in contents.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)

    return part("python", digest(*map(str.encode, contents), *contents.values()), fill, QUICK)


def pytest_part() -> Path:
    (pin,) = (
        line for line in (ROOT / "ci/python-tools.txt").read_text().split() if line.startswith("pytest==")
    )
    return part(
        "pytest", digest(pin.encode()), lambda root: libraries.install_pure(pin, root / "pytest"), SMALLEST
    )


def slides_part(slidegate: Path, experiments: list[str]) -> Path:
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        slides = Path(scratch, "slides")
        slides.mkdir()
        subprocess.run([slidegate, "setup", "fixtures", *experiments, "--copy-to", slides], check=True)
        files = sorted(filter(Path.is_file, slides.rglob("*")))
        key = digest(*(bytes(path.relative_to(slides)) + path.read_bytes() for path in files))
        return part("slides", key, lambda root: slides.rename(root / "slides"), ["-9", "--threads=1"])


def assemble(parts: list[Path], experiments: list[str], python: str, cuda: str) -> Path:
    name = "-".join(["slidegate", *experiments])
    archive_path = ROOT / "dist" / f"{name}.tar"
    archive_path.parent.mkdir(exist_ok=True)
    archive_path.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=archive_path.parent) as scratch:
        with tarfile.open(partial := Path(scratch, "bundle.tar"), "w") as archive:
            for template in (HERE / "run", HERE / "README.md", *sorted(ROOT.glob("LICENSE-*"))):
                text = template.read_text().replace("@EXPERIMENTS@", " ".join(experiments))
                text = text.replace("@PARTS@", " ".join(path.name for path in parts))
                filled = Path(shutil.copy(template, scratch))
                filled.write_text(text.replace("@PYTHON@", python).replace("@CUDA@", cuda))
                archive.add(filled, f"{name}/{template.name}", filter=anonymous)
            for path in parts:
                archive.add(path, f"{name}/parts/{path.name}", filter=anonymous)
        if (size := partial.stat().st_size) > LIMIT_BYTES:
            sys.exit(
                f"the bundle would take {size / 1e6:.1f} MB, over the limit of {LIMIT_BYTES / 1e6:.0f} MB"
            )
        return partial.rename(archive_path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", metavar="EXPERIMENT", help="a built-in experiment")
    parser.add_argument(
        "--python", default="3.12", choices=["3.11", "3.12", "3.13"], help="the host's Python"
    )
    parser.add_argument(
        "--cuda", default="13", choices=["12", "13"], help="the CUDA version of the host's driver"
    )
    parser.add_argument("--profile", default="release", help="the cargo profile to build with")
    parser.add_argument(
        "--libraries",
        nargs="*",
        choices=libraries.OPTIONAL,
        help="the peers' libraries to take, in place of those that the experiments name",
    )
    arguments = parser.parse_args()
    chosen = (
        libraries.peer_groups(arguments.experiments) if arguments.libraries is None else arguments.libraries
    )
    groups = [*libraries.ALWAYS, *sorted(set(chosen))]

    CACHE.mkdir(parents=True, exist_ok=True)
    binaries = build_binaries(arguments.profile)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = [pool.submit(slides_part, binaries["bin/slidegate"], arguments.experiments)]
        jobs += [pool.submit(binaries_part, binaries), pool.submit(python_part, binaries["bin/slidegate"])]
        jobs += [pool.submit(pytest_part)]
        jobs += [pool.submit(library_part, group, arguments.python, arguments.cuda) for group in groups]
        parts = [job.result() for job in jobs]
    for path in parts:
        print(f"{path.stat().st_size / 1e6:6.1f} MB  {path.name.split('-')[0]}")
    archive = assemble(parts, arguments.experiments, arguments.python, arguments.cuda)
    print(f"{archive.stat().st_size / 1e6:6.1f} MB  {archive.relative_to(ROOT)}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"cannot build the bundle: {error}")
