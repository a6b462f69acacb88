"""Run a script in a fresh interpreter, for what a process does only once or does to itself."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

HANG_SECONDS = 300  # Only a guard against deadlock.


def command(script, *arguments):
    preamble = f"import json, sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
    return [sys.executable, "-c", preamble + textwrap.dedent(script), *map(str, arguments)]


def run(script, *arguments, **environment):
    """What the script printed last, as JSON."""
    done = subprocess.run(
        command(script, *arguments),
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=HANG_SECONDS,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
