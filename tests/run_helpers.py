"""Reading what a run left in its folder, directly and through TensorBoard."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

SAVED = Path(__file__).with_name("saved")


def logged(folder):
    """{tag: [(step, value), ...]}, exactly as written."""
    series = {}
    for path in sorted(Path(folder).glob("*tfevents*")):
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                series.setdefault(value.tag, []).append((event.step, value.simple_value))
    return series


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_same_run(actual, expected):
    """The model bit for bit, and the summary and the dashboard in all but their times."""
    assert files(actual)["model.safetensors"] == files(expected)["model.safetensors"]
    assert summary(actual) | {"seconds": 0} == summary(expected) | {"seconds": 0}
    assert logged(actual) == logged(expected)


def eventually(attempt):
    for _ in range(300):
        if result := attempt():
            return result
        time.sleep(0.2)
    pytest.fail("TensorBoard never showed it")


@contextmanager
def tensorboard(logdir, load_fast=False):
    """The real server on loopback, as a function from a plugin's route to its answer, or to None if it has none."""
    log = Path(logdir).with_name("server.log")
    arguments = ["--logdir", logdir, "--host", "127.0.0.1", "--port", "0", "--reload_interval", "1"]
    command = [sys.executable, "-m", "tensorboard.main", *arguments, "--load_fast", str(load_fast).lower()]
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)

    def get(route):
        try:
            with build_opener(ProxyHandler({})).open(f"{address}data/plugin/{route}", timeout=30) as response:
                return json.load(response)
        except HTTPError:
            return None

    try:
        address = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+/", log.read_text()))[0]
        yield get
    finally:
        server.terminate()
        server.wait()
        print(log.read_text())
