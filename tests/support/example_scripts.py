"""Loads the scripts in examples/, which is not a package."""

import runpy
from pathlib import Path
from types import SimpleNamespace


def load_example(name):
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples" / name)))
