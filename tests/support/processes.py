"""Runs Python code in a process of its own, for what is decided once per process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

PRELUDE = "import numpy as np, plait, plait.numpy as xp\n"


def start_python(code, **environment):
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(paths), "PLAIT_BACKEND": "cpu"}
        | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_python(code, **environment):
    """What the code prints."""
    process = start_python(code, **environment)
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()
