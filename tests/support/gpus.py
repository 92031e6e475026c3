"""Fixtures that give a test a GPU: an emulated one, and the real one where there is one."""

import contextlib
import sys

import pytest
from support.fake_cupy import FakeCupy
from support.fake_libraries import FakeLibrary

from plait.backend.cuda import assembly
from plait.errors import PlaitError
from plait.frontend.lazy.programs import forget_programs
from plait.numpy.devices import default_device
from plait.runtime.cuda import device, nvidia


def forget_the_gpu():
    forget_programs()
    for cached in (device.gpu, assembly.kernel_text, assembly.compiled, default_device):
        cached.cache_clear()


@contextlib.contextmanager
def emulated_gpu(**options):
    """Put a fake in CuPy's place, and have it load each kernel's LLVM IR instead of its PTX."""
    fake = FakeCupy(**options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", fake)
        patch.setattr(nvidia, "load", lambda name: FakeLibrary(fake, name))
        patch.setattr(assembly, "ptx", lambda text, architecture: text)
        patch.setenv("PLAIT_CACHE_DIR", "")
        forget_the_gpu()
        try:
            yield fake
            fake.check_fences()
        finally:
            forget_the_gpu()


@pytest.fixture
def fake_gpu():
    with emulated_gpu() as fake:
        yield fake


@pytest.fixture
def real_gpu():
    forget_the_gpu()
    try:
        yield device.gpu()
    except PlaitError as error:
        pytest.skip(str(error))
    forget_the_gpu()


@pytest.fixture(params=["fake_gpu", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def any_gpu(request):
    request.getfixturevalue(request.param)
