"""`bp-torch check`."""

import argparse
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from bp_torch.cli.options import Command, new_network
from bp_torch.errors import InputError

EXIT_STATUS = {"right": 0, "wrong": 1, "inconclusive": 2}


def add_command(commands: Any) -> None:
    purpose = "Check our backward pass, or your own cost function. Exits 0 if right, 1 if wrong, 2 if it cannot tell."
    command = Command(commands, "check", purpose, check)
    signature = "f(nn_params, n_in, n_hidden, n_labels, X, y, lam) -> (J, grad)"
    command.option(
        "function",
        f"yours, in NumPy: {signature}. The file is run, and the options below do not apply",
        nargs="?",
        metavar="FILE.py:FUNCTION",
    )
    command.network_options()


def check(options: argparse.Namespace) -> int:
    if options.function is not None:
        path, name = _file_and_name(options.function)
        from bp_torch.check.cost_function import check_cost_function

        with redirect_stdout(sys.stderr):  # what the user's code prints is not the report
            report = check_cost_function(_load_function(path, name))
    else:
        import torch

        from bp_torch.check.network import check_network
        from bp_torch.data.digits import load_digits

        X, y = load_digits(torch.float64)
        net = new_network(options, X.shape[1], 10, torch.float64, options.output)
        table, report = check_network(net, X, y, options.lam, options.cost)
        print(f"{table}\n")
    print(report)
    return EXIT_STATUS[report.status]


def _file_and_name(text: str) -> tuple[Path, str]:
    file, _, name = text.rpartition(":")
    if not (file and name.isidentifier()):
        raise InputError(f"{text!r} was given; expected a file and a function in it, such as ex4.py:nnCostFunction")
    if not Path(file).is_file():
        raise InputError(f"{file} is not a file; expected the Python file that defines {name}")
    if Path(file).suffix.lower() in (".m", ".ipynb"):
        raise InputError(f"{file} is not a Python script; in a notebook, call bp_torch.check_cost_function({name})")
    return Path(file), name


def _load_function(path: Path, name: str) -> Any:
    from bp_torch.check.submission import located

    sys.path.insert(0, str(path.resolve().parent))  # as Python does for a script, so that it finds its neighbours
    try:
        names = runpy.run_path(str(path), run_name=path.stem + "_checked")
    except (Exception, SystemExit) as error:
        remedy = "put what the script does besides defining functions under `if __name__ == '__main__':`"
        raise InputError(f"{path} fails when run: {located(error)}; mend it, or {remedy}") from error
    if not callable(names.get(name)):
        functions = [key for key, value in names.items() if getattr(value, "__module__", None) == names["__name__"]]
        raise InputError(f"{path} has no function {name}; it defines: {', '.join(functions) or 'none'}")
    return names[name]
