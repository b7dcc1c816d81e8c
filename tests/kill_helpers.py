"""The command in a process of its own that gets a signal at a chosen moment."""

import itertools
import multiprocessing
import os
import signal
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from bp_torch.cli import main
from bp_torch.runs import folder, saver
from bp_torch.solvers.descent import Descent
from bp_torch.solvers.updates import Adam

MOMENTS = ("evaluation", "inside a checkpoint", "rename", "file")
_PRELOADED = ("cli.train_steps", "data.prepare")


def exit_status(*arguments, moment=None, count=0, number=None):
    """Of `train`, which gets `kill -9`, or signal `number`, when `moment` comes for the `count`th time."""
    # Forking a process that has only imported torch saves two seconds each time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["filelock", "pandas", "pytest", *(f"bp_torch.{name}" for name in _PRELOADED)])
    process = context.Process(target=_train, args=(list(map(str, arguments)), moment, count, number or signal.SIGKILL))
    process.start()
    process.join()
    return process.exitcode


def ticking_clock():
    """For `saver.time`: a second passes at each look, so there is a checkpoint every few iterations."""
    return SimpleNamespace(monotonic=itertools.count().__next__)


def _train(arguments, moment, count, number):
    seen, here = Counter(), str(Path.cwd())

    def reach(name):
        seen[name] += 1
        if (name, seen[name]) == (moment, count):
            os.kill(os.getpid(), number)

    def audit(event, details):
        is_file = event in ("open", "os.mkdir", "os.remove", "os.rename", "os.truncate")
        if is_file and str(details[0]).removeprefix(f"{here}/").startswith("run"):
            reach("rename" if event == "os.rename" else "file")

    def counted(whole):
        def evaluate(*arguments):
            reach("evaluation")
            return whole(*arguments)

        return evaluate

    def write(partial, path, chunks, whole=folder.write_partial):
        def interrupted():
            for i, chunk in enumerate(chunks):
                if i == len(chunks) // 2 and path.name in (folder.CHECKPOINT, folder.TRIALS):
                    reach("inside a checkpoint")
                yield chunk

        whole(partial, path, interrupted())

    sys.addaudithook(audit)
    Descent.step, Adam.__call__ = counted(Descent.step), counted(Adam.__call__)
    folder.write_partial, saver.time = write, ticking_clock()
    sys.exit(main(["train", *arguments]))
