import os
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, settings
from support.processors import imitate_avx512

from plait.backend.codegen import target
from plait.errors import PlaitValueError

os.environ["PLAIT_CACHE_DIR"] = ""
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_ENABLE_X64"] = "1"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def use_processor(monkeypatch):
    """Generates code for one level of x86-64, whose choices a test can then rely on."""

    def use(level):
        monkeypatch.setenv("PLAIT_CPU", level)
        try:
            target.host_target()
        except PlaitValueError:
            if level != "avx512":
                pytest.skip(f"needs {level}")
            use("avx2")
            imitate_avx512(monkeypatch)

    return use


@pytest.fixture
def use_costs(monkeypatch):
    """Changes fields of the host's cost model, such as the sizes of its caches."""

    def use(**fields):
        original = target._host_target

        def changed(level):
            return replace(original(level), costs=replace(original(level).costs, **fields))

        monkeypatch.setattr(target, "_host_target", changed)

    return use
