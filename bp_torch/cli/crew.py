"""`bp-torch train` under `torchrun`: what rank 0 tells the others, and what they do."""

import argparse
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from bp_torch.architecture import Architecture
from bp_torch.cli import launch, start
from bp_torch.cli.options import device_of
from bp_torch.cli.record import FIXED, READING
from bp_torch.data.dataset import Dataset, Examples
from bp_torch.errors import InputError
from bp_torch.images import ImageFormat
from bp_torch.ranks.requests import Requests
from bp_torch.ranks.shares import SharedRows
from bp_torch.ranks.team import Team
from bp_torch.runs.fingerprint import Fingerprint

if TYPE_CHECKING:
    from bp_torch.data.known import Known
    from bp_torch.data.table import Values


def announce(team: Team, options: argparse.Namespace, known: "Known | None", held: "Values | None") -> None:
    """How rank 0 is about to read the data. The others may have no sight of the run's folder, or of --init."""
    settled = {name: getattr(options, name) for name in (FIXED | READING).keys() - {"init"}}
    facts = {"options": settled | {"device": device_of(options).type}, "data": options.data and str(options.data)}
    facts["known"] = known and (known.encoding.to_json(), known.image and asdict(known.image))
    team.tell(facts | {"held": held is not None and (len(held), np.packbits(held).tobytes().hex())})


def share_out(
    team: Team, data: Dataset, fingerprint: Fingerprint | None, shape: Architecture
) -> tuple[Requests, Dataset]:
    """On rank 0, which keeps the validation and test rows, and its share of the others."""
    X, y = data.sets["train"]
    team.tell({"fingerprint": fingerprint and asdict(fingerprint), "shape": asdict(shape)})
    requests, rows = _keep_a_share(team, X, shape, X.device)
    return requests, replace(data, sets=data.sets | {"train": Examples(X.to("meta"), y)}, shared={"train": rows})


def follow(team: Team, options: argparse.Namespace) -> int:
    """All that a rank other than 0 does."""
    _prepare(team, options).serve(holds_signals=True)
    return 0


def _prepare(team: Team, options: argparse.Namespace) -> Requests:
    facts, held, known = team.tell(), None, None
    vars(options).update(facts["options"], test=None, data=options.data or (facts["data"] and Path(facts["data"])))
    if facts["held"]:
        rows, bits = facts["held"]
        held = np.unpackbits(np.frombuffer(bytes.fromhex(bits), np.uint8), count=rows).view(bool)
    if facts["known"]:
        from bp_torch.data.encoding import Encoding
        from bp_torch.data.known import Known

        encoding, image = facts["known"]
        known = Known(Encoding.from_json(encoding), image and ImageFormat(**image), held)
    try:
        device, data = device_of(options), start.read(options, known, held)
    except (InputError, OSError) as error:
        team.tell()  # if rank 0 meets the same mistake, it is the one to name it
        raise InputError(f"on rank {team.rank}, {error}") from error
    facts = team.tell()
    if bool(facts["fingerprint"]) != bool(options.data):
        raise InputError(f"ranks 0 and {team.rank} were given different data; expected the same command on each node")
    if options.data and (difference := Fingerprint.of(data).difference(Fingerprint(**facts["fingerprint"]), data)):
        raise InputError(f"on rank {team.rank}, {options.data} is other data than rank 0 read: {difference}")
    return _keep_a_share(team, data.sets["train"].X, Architecture(**facts["shape"]), device)[0]


def _keep_a_share(
    team: Team, X: torch.Tensor, shape: Architecture, device: torch.device
) -> tuple[Requests, SharedRows]:
    own = X.tensor_split(team.size)[team.rank].to(device, copy=True)
    requests = Requests(launch.on_device(team, device), shape, like=own)
    return requests, SharedRows(requests, own)
