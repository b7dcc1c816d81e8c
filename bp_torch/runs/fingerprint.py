"""Telling whether a run's data is what it was, and if not, where it differs."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from bp_torch.data.dataset import Dataset
from bp_torch.data.phrases import counted, listed

_BLOCK_VALUES = 2**18
_MOST_NAMED_COLUMNS = 500


@dataclass(frozen=True)
class Fingerprint:
    """Of the training and validation rows as the network takes them, so how a file is spelt plays no part."""

    rows: int
    inputs: int  # CRC-32
    labels: int
    sums: list[float]  # of a table's inputs; they serve only to name a column

    @classmethod
    def of(cls, data: Dataset) -> Self:
        sets = {name: examples for name, examples in data.sets.items() if name != "test"}
        width = sets["train"].X.shape[1]
        inputs, labels = 0, 0
        sums = np.zeros(width if data.encoding and width <= _MOST_NAMED_COLUMNS else 0)
        for name, (X, y) in sets.items():
            labels = zlib.crc32(y.contiguous().cpu().numpy().data, labels)
            if name in data.shared:
                inputs = data.shared[name].crc32(inputs)
                continue
            for block in X.split(max(1, _BLOCK_VALUES // width)):
                values = block.contiguous().cpu().numpy()
                inputs = zlib.crc32(values.data, inputs)
                if len(sums):
                    sums += values.sum(0, dtype=np.float64)
        return cls(sum(len(y) for _, y in sets.values()), inputs, labels, sums.tolist())

    def difference(self, earlier: "Fingerprint", data: Dataset) -> str | None:
        if self.rows != earlier.rows:
            return f"it has {counted(self.rows, 'labelled row')}, and the run had {earlier.rows:,}"
        if self.inputs == earlier.inputs:
            return None if self.labels == earlier.labels else "its labels differ from the run's"
        if (encoding := data.encoding) is not None and self.sums:
            columns = [*encoding.numbers, *(each.column for each in encoding.categories for _ in each.levels)]
            pairs = zip(columns, self.sums, earlier.sums, strict=True)
            changed = sorted({j for j, ours, theirs in pairs if abs(ours - theirs) > 1e-6})
            if 0 < len(changed) < len(encoding.used):
                return f"it differs from the run's in {listed(map(encoding.title, changed), 4)}"
        return "its values, or the order of its rows, differ from the run's"
