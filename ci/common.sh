# shellcheck shell=bash
# Sourced by the scripts in this folder: moves to the workspace's root and finds or installs the tools.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
junit=$target/junit
mkdir -p "$junit"

step() { printf '\n== %s\n' "$*"; }

# Sets `python` to the interpreter of a virtual environment that holds the pinned Python tools.
need_python_tools() {
    local base=${SLIDEGATE_PYTHON:-python3} version venv
    version=$("$base" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    venv=$target/python-tools-$version
    python=$venv/bin/python
    if [[ ! -x $python ]] || ! cmp -s ci/python-tools.txt "$venv/installed.txt"; then
        step "Installing the Python tools"
        # The user's pip fills it, because Debian's Python cannot give it a pip of its own.
        "$base" -m venv --clear --without-pip "$venv"
        PIP_REQUIRE_VIRTUALENV=0 "$base" -m pip install --quiet --no-user --only-binary=:all: \
            --requirement ci/python-tools.txt --target "$venv/lib/python$version/site-packages"
        cp ci/python-tools.txt "$venv/installed.txt"
    fi
}

# Sets `torch_python` to an interpreter with PyTorch, timm and pytest, of the same version as `python`.
#
# With micromamba, PyTorch is conda-forge's CPU build. Otherwise pip installs it: the CPU build if
# PIP_EXTRA_INDEX_URL names PyTorch's index of those, or else PyPI's, which needs no GPU but takes 6 GB.
need_torch() {
    local version home pins torch=2.13.0 torchvision=0.28.0 timm=1.0.27
    version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    home=${SLIDEGATE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/slidegate}/torch-$version
    torch_python=$home/bin/python
    pins=("$(grep ^pytest== ci/python-tools.txt)" "timm==$timm" "torch==$torch" "torchvision==$torchvision")
    [[ -x $torch_python && -f $home/installed.txt && $(<"$home/installed.txt") == "${pins[*]}" ]] && return
    step "Installing PyTorch"
    rm -rf "$home"
    if command -v micromamba >/dev/null; then
        micromamba create --yes --quiet --prefix "$home" --override-channels --channel conda-forge \
            "python=$version" "pytorch=$torch=cpu*" "torchvision=$torchvision=cpu*" "timm=$timm"
    else
        "$python" -m venv --without-pip "$home"
    fi
    PIP_REQUIRE_VIRTUALENV=0 "${SLIDEGATE_PYTHON:-python3}" -m pip --python "$torch_python" install --quiet \
        --no-user --no-compile --only-binary=:all: "${pins[@]}"
    echo "${pins[*]}" >"$home/installed.txt"
}

# Sets `extras_python` to an interpreter that has all that `torch_python` has, and the libraries of the extras.
need_extras() {
    local home site
    home=$(dirname "$(dirname "$torch_python")")/extras
    extras_python=$home/bin/python
    [[ -x $extras_python ]] && cmp -s ci/python-extras.txt "$home/installed.txt" && return
    step "Installing the libraries of the package's extras"
    "$torch_python" -m venv --clear --without-pip "$home"
    site='import sysconfig; print(sysconfig.get_path("purelib"))'
    "$torch_python" -c "$site" >"$("$extras_python" -c "$site")/torch.pth"
    PIP_REQUIRE_VIRTUALENV=0 "${SLIDEGATE_PYTHON:-python3}" -m pip --python "$extras_python" install --quiet \
        --no-user --no-compile --only-binary=:all: --requirement ci/python-extras.txt
    cp ci/python-extras.txt "$home/installed.txt"
}

# Installs MinIO where the tests look for it, unless it is on the path.
need_minio() {
    local home=${SLIDEGATE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/slidegate}/servers
    if [[ -x $home/bin/minio ]] || command -v minio >/dev/null; then return; fi
    if ! command -v micromamba >/dev/null; then
        echo "The tests of buckets need MinIO: put minio or micromamba on the path." >&2
        return 1
    fi
    step "Installing MinIO"
    micromamba create --yes --quiet --prefix "$home" --override-channels --channel conda-forge \
        minio-server=2025.01.20.14.49.07
}

need_nextest() {
    export PATH=$PATH:$target/tools/bin
    if ! cargo nextest --version >/dev/null 2>&1; then
        step "Installing cargo-nextest"
        # Unoptimised, it builds in a fraction of the time and starts tests just as well.
        cargo install --locked --debug --root "$target/tools" cargo-nextest@0.9.143
    fi
}

# Builds the wheel into the folder $1, with the cargo profile $2, and sets `wheel` to its path.
build_wheel() {
    local site
    site=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    rm -f "$1"/slidegate-*.whl
    # It gets the oldest manylinux tag that its symbols allow.
    "$site/bin/maturin" build --quiet --locked --profile "$2" --auditwheel check --interpreter "$python" \
        --out "$1" "${@:3}"
    wheel=$(echo "$1"/slidegate-*.whl)
}

# Builds the wheel, unoptimised, and sets `package` to a folder that holds it and its OpenSlide extra.
need_package() {
    package=$target/python-package
    step "Building the Python package"
    build_wheel "$target/python-wheel" dev --compression-level 1
    rm -rf "$package"
    PIP_REQUIRE_VIRTUALENV=0 "${SLIDEGATE_PYTHON:-python3}" -m pip install --quiet --no-user --no-compile \
        --only-binary=:all: --target "$package" "${wheel}[openslide]"
}

# With the examples, cargo chooses the same features as for the tests, so the two share one build.
build_programs() { cargo build --locked --workspace --bins --examples; }
