"""Joining the other ranks that `torchrun` started, and noticing when one has gone."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from bp_torch.cli import RANK_LOST
from bp_torch.errors import RankError
from bp_torch.signals import HeldSignals

if TYPE_CHECKING:
    from bp_torch.ranks.team import Team

_BEAT = 0.5  # seconds
_SILENCE = timedelta(seconds=60)  # a machine that loses its power or its network closes no connection
_TO_JOIN = timedelta(seconds=120)
_TO_END = 5.0  # seconds, for the main thread to notice for itself, and to save what it can
_NO_LIMIT = timedelta(days=30)  # the heartbeat says whether a rank is alive; it may be busy for any length of time


def has_other_ranks() -> bool:
    return {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys() and int(os.environ["WORLD_SIZE"]) > 1


@contextmanager
def joined() -> Iterator["Team | None"]:
    """On the CPU. It comes before anything that can fail, so that no rank waits for one that will never come."""
    if not has_other_ranks():
        yield None
        return
    with HeldSignals():  # torch swallows an interruption of its import, or is left broken by it
        import torch
        from torch import distributed

        from bp_torch.ranks.team import Team

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
    # Python sees no signal while it waits inside torch, so another thread does the waiting.
    groups = Future[list[Any]]()
    threading.Thread(target=_join, args=(groups,), daemon=True).start()
    team, pulse = (Team(group, torch.device("cpu")) for group in groups.result())
    heart = _Heartbeat(pulse)
    heart.start()
    try:
        yield team
    except RankError:
        # torchrun is about to stop those that are left, and this one has a line to print.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise
    else:
        heart.has_finished = True
    finally:
        heart.is_ending.set()
        heart.join(_TO_END)
    distributed.destroy_process_group()


def _join(groups: Future[list[Any]]) -> None:
    from torch import distributed

    try:
        store, rank, size = next(distributed.rendezvous("env://", timeout=_TO_JOIN))  # type: ignore[attr-defined]
        # After torchrun restarts the ranks, its store still has the addresses of the last ones.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
        store = distributed.PrefixStore(f"bp_torch {attempt}", store)  # type: ignore[attr-defined]
        distributed.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=_TO_JOIN)
        groups.set_result([distributed.new_group(timeout=each) for each in (_NO_LIMIT, _SILENCE)])
    except Exception as error:
        cause = str(error).partition("\n")[0]
        groups.set_exception(RankError(f"not every rank has joined; another's output may say why ({cause})"))


def on_device(team: "Team", device: Any) -> "Team":
    """The same ranks, on the backend that suits the device. NCCL needs a GPU for each of them."""
    import torch
    from torch import distributed

    from bp_torch.ranks.team import Team

    has_its_own = device.type == "cuda" and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= torch.cuda.device_count()
    if not all(team.poll(has_its_own and distributed.is_nccl_available())):
        return team
    return Team(distributed.new_group(backend="nccl", timeout=_NO_LIMIT), device)


class _Heartbeat(threading.Thread):
    """It ends a process whose main thread is too busy to notice a loss, or is waiting on a GPU that never will."""

    def __init__(self, team: "Team") -> None:
        super().__init__(daemon=True)
        self._team = team
        self.is_ending, self.has_finished = threading.Event(), False

    def run(self) -> None:
        try:
            while not self.is_ending.wait(_BEAT) or self.has_finished:
                if any(self._team.poll(self.has_finished)):
                    return
        except RankError as error:
            if not self.is_ending.wait(_TO_END):
                print(f"bp-torch: {error}. Go on from the last checkpoint with --resume", file=sys.stderr)
                os._exit(RANK_LOST)
