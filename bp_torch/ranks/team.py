"""Messages between the processes of a `torch.distributed` group. They are tensors and JSON, never pickles.

Each goes between rank 0 and one other. With gloo on two ranks, a vector out and back takes about half the time of
an `all_reduce`. The sum is in the order of the ranks, so that it repeats bit for bit.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed

from bp_torch.errors import InputError, RankError

_NUMBER = torch.zeros(1, dtype=torch.int64, device="cpu")


class Team:
    """Every rank makes the same calls in the same order. What a receiving rank gives is only a pattern."""

    def __init__(self, group: Any, device: torch.device) -> None:
        if not isinstance(group, distributed.ProcessGroup):
            raise InputError(f"group is {group!r}; expected a process group of this rank's, such as dist.group.WORLD")
        self._group, self.rank, self.size = group, group.rank(), group.size()
        backends = distributed.get_backend_config(group)
        is_direct = device.type == "cuda" and "cuda:nccl" in backends
        if not is_direct and "cpu:" not in backends:
            raise InputError(f"the group has {backends}, and the network is on {device}; move it, or use gloo")
        self._device = device if is_direct else torch.device("cpu")
        self._is_broken = False

    def spread(self, values: Tensor) -> Tensor:
        """Rank 0's values, on every rank."""
        if self.rank:
            return self._receive(values, 0)
        for rank in range(1, self.size):
            self._send(values, rank)
        return values

    def total(self, values: Tensor) -> Tensor:
        """On rank 0, the sum of every rank's, in place."""
        if self.rank:
            return self._send(values, 0)
        for rank in range(1, self.size):
            values.add_(self._receive(values, rank))
        return values

    def gathered(self, own: Tensor, counts: Sequence[int]) -> Tensor:
        """On rank 0, every rank's rows in turn."""
        if self.rank:
            return self._send(own, 0)
        return torch.cat([own, *(self._receive(own, rank, counts[rank]) for rank in range(1, self.size))])

    def dealt(self, rows: Tensor, counts: Sequence[int]) -> Tensor:
        """This rank's part of rank 0's rows."""
        if self.rank:
            return self._receive(rows, 0, counts[self.rank])
        own, *others = rows.split(list(counts))
        for rank, part in enumerate(others, 1):
            self._send(part, rank)
        return own

    def tell(self, facts: Any = None) -> Any:
        """Rank 0's facts, on every rank."""
        if self.rank:
            return self._hear(0)
        for rank in range(1, self.size):
            self._say(facts, rank)
        return json.loads(json.dumps(facts))

    def poll(self, facts: Any) -> list[Any]:
        """Each rank's facts, on every rank."""
        if self.rank:
            self._say(facts, 0)
            return self.tell()
        return self.tell([facts, *map(self._hear, range(1, self.size))])

    @contextmanager
    def all_or_none(self) -> Iterator[None]:
        """If the block fails on any rank, it fails on every one. The block must send nothing."""
        with self.in_step():
            try:
                yield
            except Exception as error:
                self.poll(describe(error))
                raise
            for rank, failure in enumerate(self.poll(None)):
                if failure:
                    raise failure_of(rank, failure)

    @contextmanager
    def in_step(self) -> Iterator[None]:
        """If the block is left by an error, the ranks no longer agree on what comes next, and nothing more is sent."""
        if self._is_broken:
            raise RankError("another rank has stopped")
        try:
            yield
        except BaseException:
            self._is_broken = True
            raise

    def _say(self, facts: Any, rank: int) -> None:
        text = torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)
        self._send(_NUMBER + len(text), rank)
        self._send(text, rank)

    def _hear(self, rank: int) -> Any:
        length = int(self._receive(_NUMBER, rank))
        return json.loads(self._receive(_NUMBER.byte(), rank, length).numpy().tobytes())

    def _send(self, values: Tensor, rank: int) -> Tensor:
        self._pass(partial(distributed.send, group_dst=rank), rank, values.to(self._device).contiguous())
        return values

    def _receive(self, like: Tensor, rank: int, rows: int | None = None) -> Tensor:
        message = like.new_empty(len(like) if rows is None else rows, *like.shape[1:], device=self._device)
        self._pass(partial(distributed.recv, group_src=rank), rank, message)
        return message.to(like.device)

    def _pass(self, way: Callable[..., object], rank: int, message: Tensor) -> None:
        with self.in_step():
            try:
                if message.numel():
                    way(message, group=self._group)
            except RuntimeError as error:
                raise RankError(f"rank {rank} has stopped, or cannot be reached; its own output may say why") from error


def describe(error: BaseException) -> tuple[bool, str]:
    if isinstance(error, InputError):
        return True, str(error)
    return False, f"{type(error).__name__}: {error}" if isinstance(error, Exception) else "an interruption"


def failure_of(rank: int, description: Sequence[Any]) -> Exception:
    is_mistake, text = description
    return InputError(f"on rank {rank}, {text}") if is_mistake else RankError(f"rank {rank} has stopped, with {text}")
