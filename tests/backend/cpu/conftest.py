import pytest

from plait.backend.cpu import assembly, schedule
from plait.driver import cpu


@pytest.fixture
def override(monkeypatch):
    """Sets names in a module, such as thresholds, and forgets the code that others led to."""

    def forget():
        schedule.schedule_nest.cache_clear()
        assembly._generate.cache_clear()

    def set_names(module, **values):
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)
        forget()

    yield set_names
    forget()


@pytest.fixture
def calls_to(override):
    """Gives a list that collects the arguments of each call to a function."""

    def watch(module, name):
        function, calls = getattr(module, name), []

        def watched(*arguments, **options):
            calls.append(arguments)
            return function(*arguments, **options)

        override(module, **{name: watched})
        return calls

    return watch


@pytest.fixture
def cut_for_threads(override, use_costs):
    """Cuts kernels as for so many threads, and has each task run by a call of its own."""

    def cut(count):
        override(cpu, thread_count=lambda: count)
        use_costs(handover=1e-9)
        override(assembly, _grain=lambda *_: 1)

    return cut
