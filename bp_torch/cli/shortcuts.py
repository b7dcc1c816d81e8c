"""What a process that runs only our own code can leave out. It saves a quarter of a second."""

import atexit
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import NoReturn


def run_briskly(main: Callable[[], int]) -> NoReturn:
    """Without pandas, and without taking torch apart at the end."""

    def leave() -> None:
        if status is not None:
            sys.stdout.flush()
            os._exit(status)

    status = None
    atexit.register(leave)  # the first to be registered is the last to run
    sys.meta_path.insert(0, _NoPandas())
    status = main()
    sys.exit(status)


class _NoPandas:
    """No command needs pandas, but pyarrow imports it if it can, to see whether its first array is a Series."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "pandas" else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> NoReturn:
        raise ModuleNotFoundError(f"No module named {spec.name!r}")

    def exec_module(self, module: object) -> None: ...
