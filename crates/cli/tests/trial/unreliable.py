"""Stands in for the slidegate binary: it runs the real worker, but fails one route's first read."""

import json
import subprocess
import sys

binary, route, answer, *words = sys.argv[1:]
worker = subprocess.Popen([binary, *words], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
is_due = f"--route={route}" in words

for line in sys.stdin:
    if is_due and json.loads(line)["op"] == "read":
        is_due = False
        print(answer, flush=True)
        continue
    worker.stdin.write(line)
    worker.stdin.flush()
    print(worker.stdout.readline(), end="", flush=True)
