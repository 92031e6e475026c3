"""Run the GPU tests and then the speed benchmark, within ten minutes.

It needs a Python that has CuPy, JAX and PyTorch for the GPU. Whatever else plait needs and that
Python lacks goes into a temporary folder, so nothing is installed. Each step's output is saved as
it comes, so a run that is cut short keeps what it had.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
ALSO_NEEDED = ["array-api-compat", "hypothesis", "pytest"]
MOST_SECONDS = 590


def is_met(requirement: Requirement) -> bool:
    try:
        return requirement.specifier.contains(metadata.version(requirement.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def steps(results: Path, packages: str, wheels: Path | None) -> dict[str, list[str]]:
    """The arguments for Python, by the name of the file that keeps their output."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    missing = [x for x in project["dependencies"] + ALSO_NEEDED if not is_met(Requirement(x))]
    source = ["--no-index", "--no-deps", "--find-links", str(wheels.resolve())] if wheels else []
    install = ["-m", "pip", "install", "--quiet", "--target", packages, *source, *missing]
    log = str(results / "speed.jsonl")
    return {
        **({"install.txt": install} if missing else {}),
        "gpu.txt": ["-c", "import cupy; cupy.show_config()"],
        "tests.txt": [
            "-m",
            "pytest",
            "-q",
            "-m",
            "gpu",
            "tests/backend/codegen/cuda",
            "tests/runtime/cuda",
        ],
        "speed.md": ["benchmarks/speed.py", "--backend", "cuda", "--turns", "1", "--log", log],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="?", type=Path, default=ROOT / "build" / "gpu")
    parser.add_argument("--wheels", type=Path, help="take what is missing from this folder")
    options = parser.parse_args()
    results, end = options.results.resolve(), time.monotonic() + MOST_SECONDS
    results.mkdir(parents=True, exist_ok=True)
    (results / "speed.jsonl").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as packages:
        paths = [str(ROOT / "src"), packages, *filter(None, [os.environ.get("PYTHONPATH")])]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
        for name, arguments in steps(results, packages, options.wheels).items():
            print("+ python", *arguments, flush=True)
            limit = ["timeout", f"{max(1, end - time.monotonic()):.0f}"]  # It ends children too.
            with (results / name).open("w") as output:
                status = subprocess.call(
                    [*limit, sys.executable, *arguments],
                    cwd=ROOT,
                    env=environment,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                )
            print((results / name).read_text(), end="", flush=True)
            if status:
                return status
    return 0


if __name__ == "__main__":
    sys.exit(main())
