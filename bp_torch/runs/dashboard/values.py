"""Pictures, histograms and text, as TensorBoard takes them."""

import html
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tensorboard.compat.proto.histogram_pb2 import HistogramProto
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto

from bp_torch.runs.pictures import png

_BUCKETS = 30  # as many as TensorBoard draws
_LONGEST_TEXT = 2000  # characters

Value: TypeAlias = Summary.Value  # noqa: UP040 - it is also called


def picture(tag: str, image: Image.Image) -> Value:
    return Value(tag=tag, image=Summary.Image(height=image.height, width=image.width, encoded_image_string=png(image)))


def histogram(tag: str, values: NDArray[Any]) -> Value:
    """Of the finite values. A run that is diverging has others."""
    values = values[np.isfinite(values)].astype(np.float64).clip(-1e150, 1e150)
    low, high = (values.min(), values.max()) if len(values) else (0.0, 0.0)
    width = (high - low) / _BUCKETS
    buckets = ((values - low) / (width or 1)).astype(int).clip(max=_BUCKETS - 1)
    counts = np.bincount(buckets, minlength=1)
    limits = low + width * np.arange(1, len(counts) + 1)
    sums = {"sum": values.sum(), "sum_squares": np.square(values).sum()}
    return Value(
        tag=tag, histo=HistogramProto(min=low, max=high, num=len(values), bucket_limit=limits, bucket=counts, **sums)
    )


def text(tag: str, *blocks: str) -> Value:
    """Each block is from `paragraph`, `listing` or `table`."""
    return for_plugin("text", tag, "\n\n".join(blocks).encode(errors="replace"))


def for_plugin(plugin: str, tag: str, content: bytes) -> Value:
    metadata = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name=plugin))
    return Value(tag=tag, metadata=metadata, tensor=TensorProto(dtype="DT_STRING", string_val=[content]))


# HTML and not Markdown: a user's text then stays text, whether or not the reader has Markdown turned on.
def paragraph(words: str) -> str:
    return f"<p>{_escaped(words)}</p>"


def listing(lines: Sequence[str]) -> str:
    return "<pre>" + "\n".join(map(_escaped, lines)) + "</pre>"


def table(headings: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    def line(cells: Sequence[object], kind: str) -> str:
        return "<tr>" + "".join(f"<{kind}>{_escaped(str(cell))}</{kind}>" for cell in cells) + "</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f"<table><thead>{line(headings, 'th')}</thead><tbody>{body}</tbody></table>"


def _escaped(words: str) -> str:
    return html.escape(words[:_LONGEST_TEXT] + "…" * (len(words) > _LONGEST_TEXT), quote=False)
