"""The `plait` command: arguments, files and exit statuses.

Each file of commands has `add_commands`, and `conventions` has what they share. They import the
compiler only inside the command that needs it, so that `--help` and mistakes are answered at once.
"""

from __future__ import annotations

import argparse
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from plait import __version__
from plait.cli import explain, hardware, opt, run, simulate
from plait.cli.conventions import Status, report
from plait.errors import PlaitError
from plait.runtime import mpi

_EPILOG = """\
examples:
  plait run model.mlir --inputs in.npz --output out.npz
  plait compile model.mlir -o model.plait
  plait opt model.mlir -inline -simplify
  plait explain model.mlir --html report.html
  plait eval crc.ir --input 'bits[8]:0x2a'
  plait simulate sum.ir --ticks 100 --input 'samples=1; 2; 3'
  plait verilog crc.ir --stages 2
  plait equiv crc.ir faster_crc.ir

exit status: 0 for success, 1 for a failed check or a counterexample, 2 for bad input"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and give its exit status."""
    status = _guarded(sys.argv[1:] if arguments is None else arguments)
    if status != Status.SUCCESS:
        mpi.abort(status)  # Other ranks may be waiting for this one.
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="plait",
        description="An array compiler: runs, shards and pipelines StableHLO; writes Verilog.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"plait {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for commands in (run, opt, explain, hardware, simulate):
        commands.add_commands(subparsers)
    return parser


def _guarded(arguments: Sequence[str]) -> int:
    """Turn each way that a command can end into a message and a status."""
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("plait: interrupted", file=sys.stderr)
        return Status.INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return Status.BROKEN_PIPE
    except OSError as error:  # Such as a full disk behind standard output.
        _discard_output()
        print(f"plait: error: {error}", file=sys.stderr)
        return Status.BAD_INPUT
    except Exception:
        traceback.print_exc()
        print("plait: this is a bug in plait; please report it, with the input", file=sys.stderr)
        return Status.BUG
    return status


def _dispatch(arguments: Sequence[str]) -> int:
    if arguments and arguments[0] == "opt":
        arguments = ["opt", *opt.respelled(arguments[1:])]
    options = _parser().parse_args(arguments)
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            status: int = options.run(options)
        except PlaitError as error:
            return report(error, options.file)
        except MemoryError as error:
            message = f"there is not enough memory. {error}".rstrip(". ")
            return report(PlaitError(message), options.file)
    return status


def _show_warning(message: Warning | str, *place: object, **more: object) -> None:
    print(f"plait: warning: {message}", file=sys.stderr)


def _discard_output() -> None:
    """Keep Python from failing once more when it flushes standard output at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
