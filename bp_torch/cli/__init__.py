"""The `bp-torch` command."""

import argparse
import gc
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from bp_torch import memory
from bp_torch.cli import check, explain, export, predict, sweep, train
from bp_torch.errors import InputError, RankError

RANK_LOST = 1
USER_ERROR = 2
BY_SIGNAL = 128  # plus its number
BROKEN_PIPE = 141


class Stopped(KeyboardInterrupt):
    """By a signal other than Ctrl-C, which is its argument."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(USER_ERROR, f"bp-torch: {message}\nSee `{self.prog} --help`.\n")


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        parser = Parser(prog="bp-torch", description="Handwritten backpropagation: train with it, check it, follow it.")
        commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
        for command in (train, sweep, predict, export, check, explain):
            command.add_command(commands)
        arguments = sys.argv[1:] if arguments is None else arguments
        options = parser.parse_args(arguments)
        options.command_line = shlex.join([parser.prog, *arguments])
        return options.run(options)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (InputError, OSError) as error:
        print(f"bp-torch: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return USER_ERROR
    except MemoryError:
        print("bp-torch: out of memory; use fewer rows, columns or hidden units", file=sys.stderr)
        return USER_ERROR
    except RankError as error:
        print(f"bp-torch: {error}", *getattr(error, "__notes__", ()), sep=". ", file=sys.stderr)
        return RANK_LOST
    except RuntimeError as error:
        if not memory.is_gpu_full(error):
            raise
        message = f"bp-torch: the GPU ran out of memory; {memory.FOR_A_FULL_GPU}, or --device cpu"
        print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return USER_ERROR
    except ModuleNotFoundError as error:
        print(f"bp-torch: {error}; run `make setup`, then `source .venv/bin/activate`", file=sys.stderr)
        return USER_ERROR
    except KeyboardInterrupt as error:
        print("bp-torch: interrupted", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return BY_SIGNAL + (error.args[0] if isinstance(error, Stopped) else signal.SIGINT)


def run_as_program(arguments: Sequence[str] | None = None) -> NoReturn:
    """`main` for a process of its own."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # Importing torch makes some 300,000 objects that live to the end. Searching them for garbage, while importing
    # and again at exit, takes a tenth of the default run.
    gc.set_threshold(400_000)
    # Reports have Greek letters, which the code page of a redirected output on Windows lacks.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, _stop)
    status = main(arguments)
    gc.freeze()
    sys.exit(status)


def _stop(number: int, _: object) -> NoReturn:
    raise Stopped(number)
