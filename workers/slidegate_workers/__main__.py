"""Runs a worker from a checkout: `python3 -m slidegate_workers tifffile`."""

from . import main

main()
