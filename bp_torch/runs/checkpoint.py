"""`checkpoint.safetensors`: a model, with all that its run needs to go on. docs/run-format.md gives the format."""

import json
import zlib
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bp_torch.errors import InputError
from bp_torch.runs import tensor_file
from bp_torch.runs.dashboard.events import Position
from bp_torch.runs.fingerprint import Fingerprint
from bp_torch.runs.folder import CHECKPOINT, MODEL, DamagedError, Folder
from bp_torch.runs.model import Model
from bp_torch.solvers.recipe import LIMITS
from bp_torch.solvers.stops import StopReason
from bp_torch.training import State, Training

if TYPE_CHECKING:
    from bp_torch.data.known import Known


@dataclass(frozen=True)
class Checkpoint:
    model: Model
    state: State
    settings: dict[str, Any]  # as `settings_of` gives them
    seed: int | None
    fingerprint: Fingerprint | None  # None for the digits, which are always the same
    held: NDArray[np.bool_] | None
    notes: list[str]
    dashboard: Position  # where this iteration's events begin

    def write(self, folder: Folder) -> None:
        tensors = {f"solver.{name}": value for name, value in self.state.memory.items()}
        progress = {name: value for name, value in vars(self.state).items() if name != "memory"}
        if self.held is not None:
            tensors["held"] = torch.from_numpy(np.packbits(self.held))
        run = {
            "settings": self.settings,
            "seed": self.seed,
            "fingerprint": self.fingerprint and asdict(self.fingerprint),
            "rows": None if self.held is None else len(self.held),
            "notes": self.notes,
            "dashboard": self.dashboard,
        }
        metadata = self.model.metadata() | {"progress": json.dumps(progress), "run": json.dumps(run)}
        folder.write(CHECKPOINT, tensor_file.chunks(self.model.tensors() | tensors, metadata))

    @classmethod
    def read(cls, folder: Folder) -> Self | None:
        if not folder.has(CHECKPOINT):
            return None
        try:
            with tensor_file.opened(folder.path / CHECKPOINT, "checkpoint") as (tensors, metadata):
                run = json.loads(metadata["run"])
                return cls(
                    Model.of(tensors, metadata),
                    _state_of(tensors, metadata),
                    run["settings"],
                    run["seed"],
                    run["fingerprint"] and Fingerprint(**run["fingerprint"]),
                    np.unpackbits(tensors["held"].numpy(), count=run["rows"]).view(bool) if run["rows"] else None,
                    run["notes"],
                    Position(*run["dashboard"]),
                )
        except DamagedError as error:
            remedy = f"a new run can start from the weights in {MODEL}, with --init"
            raise DamagedError(f"{error}; {remedy if folder.has(MODEL) else 'delete it to start again'}") from error

    def known(self) -> "Known | None":
        """How its file was read, if it had one."""
        if self.model.encoding is None:
            return None
        from bp_torch.data.known import Known

        return Known(self.model.encoding, self.model.image, self.held)

    def require_same_settings(self, training: Training) -> None:
        for name, ours in settings_of(training).items():
            # Format 3 has no entry for what its solvers did not take.
            if ours != (theirs := self.settings.get(name)):
                if name == "weights":
                    raise InputError("the run had other weights for its rows or classes; it goes on only as it began")
                raise InputError(f"the run has {name} {theirs}, not {ours}; a run goes on only as it began")


def settings_of(training: Training) -> dict[str, Any]:
    """All that, with the data and the starting weights, settles the path of a fit."""
    net, shape = training.net, training.net.architecture
    return {
        "sizes": list(shape.sizes),
        "activation": shape.activation,
        "output": shape.output,
        "dtype": str(net.weights[0].dtype).removeprefix("torch."),
        "frozen": [name for name, parameter in net.named_parameters() if not parameter.requires_grad],
        "cost_function": training.objective.kind,
        "lambda": training.objective.lam,
        "weights": checksum_of_weights(training),
        **{name: value for name, value in vars(training.recipe).items() if name not in LIMITS},
    }


def checksum_of_weights(training: Training) -> list[float] | None:
    """For each set that has weights, their total and a CRC-32, rounded so that another machine's sums agree."""
    marks = []
    for each in filter(None, (training.objective, training.validation)):
        if each.weights is not None:
            marks += [float(f"{each.total:.6g}"), zlib.crc32(each.weights.float().contiguous().cpu().numpy().data)]
    return marks or None


def _state_of(tensors: dict[str, Tensor], metadata: dict[str, str]) -> State:
    memory = {name.removeprefix("solver."): each for name, each in tensors.items() if name.startswith("solver.")}
    state = State(**json.loads(metadata["progress"]), memory=memory)
    return replace(state, stop_reason=StopReason(state.stop_reason) if state.stop_reason else None)
