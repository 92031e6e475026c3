"""Runs Python under mpiexec, on this host alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent)
LOOPBACK = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm"}

needs_mpi = pytest.mark.skipif(MPIEXEC is None, reason="the mpi extra is not installed")


def run(ranks, *arguments, wrapper="", backend="interpreter"):
    """`wrapper` is a shell script, in which "$@" runs Python."""
    launcher = [MPIEXEC, "-n", str(ranks)] if ranks > 1 else []
    environment = os.environ | LOOPBACK | {"PLAIT_BACKEND": backend}
    shell = ["sh", "-c", wrapper, "sh"] if wrapper else []
    command = [*launcher, *shell, sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


def output_of(ranks, *arguments, **options):
    job = run(ranks, *arguments, **options)
    assert job.returncode == 0, job.stderr
    return job.stdout
