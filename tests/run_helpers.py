"""Reading what a run left in its folder, directly and through TensorBoard."""

import html
import io
import json
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
import tensorboard_data_server
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event

SAVED = Path(__file__).with_name("saved")
HEADING = re.compile("_hparams_/|custom_scalars__config__|about/run")


def values_in(folder):
    """{tag: [(step, value), ...]}, exactly as written."""
    series = {}
    for path in sorted(Path(folder).glob("*tfevents*")):
        content, start = path.read_bytes(), 0
        while start + 12 < (end := start + 12 + int.from_bytes(content[start : start + 8], "little")) <= len(content):
            event, start = Event.FromString(content[start + 12 : end]), end + 4
            for value in event.summary.value:
                series.setdefault(value.tag, []).append((event.step, value))
    return series


def logged(folder):
    """The scalars, with 0 for anything else, and without what is written again each time that a run goes on."""
    series = values_in(folder).items()
    return {tag: [(step, v.simple_value) for step, v in each] for tag, each in series if not HEADING.match(tag)}


def pictures(folder):
    """The last of each tag, as an array."""
    last = {tag: each[-1][1] for tag, each in values_in(folder).items()}
    return {tag: pixels(v.image.encoded_image_string) for tag, v in last.items() if v.HasField("image")}


def pixels(png):
    return np.array(Image.open(io.BytesIO(png)).convert("RGB"))


def text(folder, tag, index=-1):
    return values_in(folder)[tag][index][1].tensor.string_val[0].decode()


def cells(page):
    """The rows of the table in a text, without its headings."""
    return [[*map(html.unescape, re.findall("<td>(.*?)</td>", row))] for row in page.split("<tr>")[2:]]


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def assert_same_run(actual, expected):
    """The model bit for bit, and the summary and the dashboard in all but their times."""
    assert files(actual)["model.safetensors"] == files(expected)["model.safetensors"]
    assert summary(actual) | {"seconds": 0} == summary(expected) | {"seconds": 0}
    assert logged(actual) == logged(expected)
    np.testing.assert_equal(pictures(actual), pictures(expected))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(attempt):
    for _ in range(300):
        if result := attempt():
            return result
        time.sleep(0.2)
    pytest.fail("TensorBoard never showed it")


def hparams_rows(get):
    """By their names, with their settings and their results."""
    statuses = [f"STATUS_{name}" for name in ("UNKNOWN", "SUCCESS", "FAILURE", "RUNNING")]
    request = quote(json.dumps({"allowedStatuses": statuses, "sliceSize": 99}))
    return {
        group["name"]: group["hparams"] | {each["name"]["tag"]: each["value"] for each in group["metricValues"]}
        for group in (get(f"hparams/session_groups?request={request}") or {}).get("sessionGroups", [])
    }


@contextmanager
def tensorboard(logdir, load_fast=False):
    """The real server on loopback, as a function from a plugin's route to its answer, or to None if it has none."""
    if load_fast and tensorboard_data_server.server_binary() is None:
        pytest.skip("TensorBoard has no fast loader for this platform")
    log = Path(logdir).with_name("server.log")
    arguments = ["--logdir", logdir, "--host", "127.0.0.1", "--port", "0", "--reload_interval", "1"]
    # Current setuptools has no pkg_resources, so the server must do without.
    program = "import sys; sys.modules['pkg_resources'] = None; from tensorboard.main import run_main; run_main()"
    command = [sys.executable, "-c", program, *arguments, "--load_fast", str(load_fast).lower()]
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)

    def get(route):
        try:
            with build_opener(ProxyHandler({})).open(f"{address}data/plugin/{route}", timeout=30) as response:
                return json.load(response) if "json" in response.headers["Content-Type"] else response.read()
        except HTTPError:
            return None

    try:
        address = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+/", log.read_text()))[0]
        get.address = address
        yield get
    finally:
        server.terminate()
        server.wait()
        print(log.read_text())
