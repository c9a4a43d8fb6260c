set positional-arguments

# List the recipes
default:
    @just --list --unsorted

# Run a trial, such as `just trial svs --quick`
trial *args:
    cargo run --release -- trial "$@"

# Run every test, installing what that takes
test:
    ci/test

# Check formatting, lints, types and that the PTX is fresh
lint:
    ci/lint

# Run every format's gates; `--require-gpu` makes a missing GPU a failure
gates *args:
    ci/gates "$@"

# Run the benchmarks, or those whose names match a filter
bench *args:
    cargo bench --workspace "$@"

# Compile the CUDA kernels to PTX
kernels:
    cargo run -p slidegate-kernel-build

# Pack experiments for a GPU host with no network and no Rust; `--help` lists the options
bundle +args:
    ci/bundle/build.py "$@"

# Write the release archive and its checksum into dist/
release:
    ci/release

# Write the manylinux wheel into dist/, and try it in a fresh environment
wheel:
    ci/wheel

# Write the verdicts into ADRs/; `--check` only compares
decide *args:
    cargo run --release -- decide "$@"
