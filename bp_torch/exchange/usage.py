"""What `export` says: what the weights take, and the lines of Octave or PyTorch that use them."""

from pathlib import Path

import torch
from torch import Tensor

from bp_torch.data.phrases import counted, listed
from bp_torch.exchange import raw
from bp_torch.runs.model import Model

_OCTAVE = {
    "sigmoid": "1 ./ (1 + exp(-Z))",
    "tanh": "tanh(Z)",
    "relu": "max(Z, 0)",
    "gaussian": "exp(-Z .^ 2)",
    "identity": "Z",
    "linear": "Z",
    "softmax": "exp(Z - max(Z, [], 2)) ./ sum(exp(Z - max(Z, [], 2)), 2)",
}
_MODULES = {
    "sigmoid": "nn.Sigmoid()",
    "tanh": "nn.Tanh()",
    "relu": "nn.ReLU()",
    "gaussian": "Gaussian()",
    "identity": "nn.Identity()",
    "softmax": "nn.Softmax(dim=-1)",
}
_GAUSSIAN = ["class Gaussian(nn.Module):", "    def forward(self, z):", "        return torch.exp(-z * z)"]
_MOST_LISTED = 100  # columns of numbers


def for_octave(path: Path, model: Model, thetas: list[Tensor], scale: float) -> str:
    shape, name = model.network.architecture, str(path).replace("'", "''")
    code = [f"load('{name}');", "A = X;"]
    for l in range(1, len(thetas) + 1):
        g = shape.activation if l < len(thetas) else shape.output
        times = " * output_scale" * (l == len(thetas) and scale != 1)
        code.append(f"Z = [ones(size(A, 1), 1) A] * Theta{l}'{times}; A = {_OCTAVE[g]};")
    code.append("[~, p] = max(Z, [], 2); prediction = classes(p);" if model.classes else "prediction = A;")
    sizes = ", ".join(f"Theta{l} ({len(theta)}×{theta.shape[1]})" for l, theta in enumerate(thetas, 1))
    lines = [f"Wrote {sizes}{' and classes' * bool(model.classes)} to {path}."]
    if model.classes == list(range(10)):
        lines.append("The outputs are in the course's order: units 1 to 9 are those digits, and unit 10 is 0.")
    if len(thetas) > 1 and shape.activation != "sigmoid":
        lines.append(f"The hidden units are {shape.activation}, so the course's predict does not fit them as it is.")
    return _joined([*lines, *_inputs(model, "input_means")], "Octave or MATLAB", code)


def for_pytorch(path: Path, model: Model, thetas: list[Tensor]) -> str:
    shape, modules = model.network.architecture, []
    for l, theta in enumerate(thetas, 1):
        g = shape.activation if l < len(thetas) else shape.output
        modules += [f"nn.Linear({theta.shape[1] - 1}, {len(theta)})", *([_MODULES[g]] if g != "linear" else [])]
    is_safetensors, is_double = path.suffix.lower() == ".safetensors", thetas[0].dtype == torch.float64
    code = [
        "import torch",
        *["from safetensors.torch import load_file"] * is_safetensors,
        "from torch import nn",
        *_GAUSSIAN * ("Gaussian()" in modules),
        f"net = nn.Sequential({', '.join(modules)}){'.double()' * is_double}",
        f"net.load_state_dict({'load_file' if is_safetensors else 'torch.load'}({str(path)!r}))",
        f"X = torch.as_tensor(X, dtype={thetas[0].dtype})",
    ]
    if model.classes:
        # Two outputs can round to 1 together; the sums beneath them cannot.
        sums = "net" if shape.output == "linear" else "net[:-1]"
        code += [f"classes = {model.classes!r}", f"prediction = [classes[k] for k in {sums}(X).argmax(dim=1)]"]
    else:
        code.append("prediction = net(X)")
    lines = [f"Wrote the state dict of an nn.Sequential to {path}."]
    if thetas[0].dtype != model.network.weights[0].dtype:
        lines.append("It is in float64, because the raw values are too far from 0 for float32 to tell them apart.")
    return _joined([*lines, *_inputs(model, None)], "PyTorch", code)


def _inputs(model: Model, means_variable: str | None) -> list[str]:
    encoding, image = model.encoding, model.image
    if image is not None:
        tones = f", from {image.black:g} for black to {image.white:g} for white" * (image.black != image.white)
        mixing = "side by side" if image.order == "C" else "in turn"
        colours = f", with red, green and blue {mixing}" * (image.channels > 1)
        return [f"A row of X is a {image} image, unrolled by {image.lines}{colours}{tones}."]
    if encoding is None:
        return [f"A row of X has {counted(model.network.architecture.sizes[0], 'value')}, as in training."]

    columns = raw.columns(encoding)
    others = sorted(set(range(len(encoding.names))) - {encoding.label_column, *columns, *encoding.used})
    without = "the label" + f" or {listed(map(encoding.title, others))}" * bool(others)
    if encoding.categories:
        lines = [f"This table needed more than scaling. A row of X has these {raw.width(encoding)} inputs, unscaled:"]
    else:
        lines = [f"A row of X is a row of the table, unscaled, without {without}:"]
    units = dict(zip(encoding.numbers, encoding.units, strict=True))
    if len(columns) > _MOST_LISTED:
        means = f"; {means_variable} has what to use for a missing one" if means_variable else ""
        lines.append(f"  1-{len(columns)}: its columns of numbers, in order{means}")
    else:
        for k, (j, mean) in enumerate(zip(columns, raw.means(encoding), strict=True), 1):
            unit = {"": "", "%": ", as a fraction of 1"}.get(units.get(j, ""), f", in {units.get(j)}")
            use = f"{unit}; {mean:.10g} where it is missing" if j in units else "; any number, as it has no weight"
            lines.append(f"  {k}: {encoding.title(j)}{use}")
    start = len(columns) + 1
    for each in encoding.categories:
        levels, end = ", ".join(repr(level) if level else "missing" for level in each.levels), start + len(each.levels)
        lines.append(f"  {start}-{end - 1}: {encoding.title(each.column)}, as a 1 or 0 for each of {levels}")
        start = end
    return lines


def _joined(lines: list[str], language: str, code: list[str]) -> str:
    return "\n".join([*lines, "", f"In {language}:", *(f"    {line}" for line in code)])
