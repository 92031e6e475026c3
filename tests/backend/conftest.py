import pytest

from plait.backend.kernel.nodes import Kernel
from plait.backend.kernel.plan import Plan, launches_in
from plait.backend.passes import observing_forms, verify


@pytest.fixture(autouse=True)
def verified_passes():
    """Verifies what each pass gives, in every test of the back end. Gives the passes' names."""
    names, buffers, current = [], {}, [None]

    def check(name, before, after):
        names.append(name)
        if isinstance(after, Plan):
            buffers.update({x.kernel: [v.tensor for v in x.buffers] for x in launches_in(after)})
        elif isinstance(before, Kernel) and before in buffers:
            current[0] = buffers[before]
        verify(after, current[0])
        if name == "emit-llvm":
            current[0] = None

    with observing_forms(check):
        yield names
