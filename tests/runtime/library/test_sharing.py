import pytest

from plait.runtime.library.sharing import in_parallel


def test_each_task_runs_once():
    seen = []
    in_parallel(seen.append, 50)
    assert sorted(seen) == list(range(50))


def test_an_error_in_a_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        in_parallel(lambda number: 1 / (number - 7), 9)
