"""Install what the tests need into .venv, then run the linters and the tests.

Further arguments go to pytest. It needs nothing but Python and a way to install packages.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HOME = ROOT / ".venv"
PROGRAMS = HOME / ("Scripts" if os.name == "nt" else "bin")
STEPS = [
    ["python", "-m", "pip", "install", "--quiet", "--editable", ".[test]"],
    ["python", "-m", "compileall", "-q", "src"],  # Many tests start a process that imports it.
    ["ruff", "check"],
    ["ruff", "format", "--check"],
    ["mypy"],
    ["lint-imports"],
    ["pytest", "--quiet", "--numprocesses", "auto", "--maxprocesses", "8", *sys.argv[1:]],
]


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("plait needs Python 3.11 or later")
    if not HOME.exists():
        venv.create(HOME, with_pip=True)
    environment = os.environ | {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', '')}"}
    for program, *arguments in STEPS:
        print("+", program, *arguments, flush=True)
        if status := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT, env=environment):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
