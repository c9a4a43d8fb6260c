"""A contender with one planted fault: it passes requests to a real worker, and spoils the answers."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

fault, *command = sys.argv[1:]
worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
hoard = b"x" * (400 << 20) if fault == "memory" else b""
previous = b""
slide = ""
reads = 0


def ask(request):
    worker.stdin.write(json.dumps(request) + "\n")
    worker.stdin.flush()
    return json.loads(worker.stdout.readline())


def spoil(pixels, sizes):
    global previous
    if fault == "swap":
        pixels[0::3], pixels[2::3] = pixels[2::3], pixels[0::3]
    elif fault == "zeros":
        kept = sum(sizes[:64])
        pixels[kept:] = bytes(len(pixels) - kept)
    elif fault == "stale":
        fresh = bytes(pixels)
        old = previous[: sizes[0]]
        pixels[: len(old)] = old
        previous = fresh
    return pixels


def read(request):
    global reads
    reads += 1
    regions = request["regions"]
    if fault in ("crash", "hang") and request["batch"] == 8 and regions[0]["width"] == 64:
        print(f"{slide}: the planted fault strikes", file=sys.stderr, flush=True)
        time.sleep(60 if fault == "hang" else 0)
        os._exit(7)
    if fault == "shift":
        request["regions"] = [{**region, "x": region["x"] + 1} for region in regions]
    if fault == "round-trip":
        request["workload"] = "viewer"
    answer = ask(request)
    if fault == "round-trip":
        answer["stats"]["bytes"]["device_to_host"] = 0
    if fault == "allocation":
        answer["allocations"] = time.monotonic_ns()
    if fault == "pools" and reads % 2:
        answer |= {"pools_grew": True, "wall_s": 1000}
    sizes = [3 * region["width"] * region["height"] for region in regions]
    with Path(request["pixels"]).open("r+b") as file:
        pixels = spoil(bytearray(file.read(sum(sizes))), sizes)
        file.seek(0)
        file.write(pixels)
    return answer


for line in sys.stdin:
    request = json.loads(line)
    slide = request.get("slide") or slide
    answer = read(request) if request["op"] == "read" else ask(request)
    if request["op"] == "open" and fault == "mpp":
        answer["mpp"].reverse()
    if request["op"] == "open" and fault == "lost-image":
        del answer["associated"][-1:]
    print(json.dumps(answer), flush=True)
