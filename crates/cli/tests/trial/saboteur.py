"""A peer that reads nothing. Asked to open a scaled slide, it runs the script `strike`, once."""

import json
import os
import subprocess
import sys
from pathlib import Path

for line in sys.stdin:
    slide, script = json.loads(line)["slide"], Path("strike")
    if "/scaled/" in slide and script.exists():
        commands = script.read_text()
        script.unlink()
        trial = {"TRIAL": str(os.getppid()), "SCALED": slide}
        subprocess.run(["sh", "-c", commands], env=os.environ | trial, stdout=sys.stderr, check=False)
    print(json.dumps({"error": f"{slide}.idx is not Jane Doe's"}), flush=True)
