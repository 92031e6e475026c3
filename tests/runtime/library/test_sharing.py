import pytest

from plait.backend.codegen.object_code import compile_all
from plait.backend.cpu.pool import pool_sources
from plait.runtime.library.sharing import in_parallel
from plait.runtime.threads import start_pool


@pytest.fixture(autouse=True)
def running_pool():
    code = compile_all(pool_sources())
    start_pool(*[code[source] for source in pool_sources()])


def test_each_task_runs_once():
    seen = []
    in_parallel(seen.append, 50)
    assert sorted(seen) == list(range(50))


def test_an_error_in_a_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda number: 1 / (number - 7), 9)
