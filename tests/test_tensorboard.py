"""The dashboard through the real server on loopback, with either of its loaders, and in a real browser."""

import re
import shutil
import struct
from contextlib import chdir
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
import torch
from data_helpers import QUICK, command, shop_rows, trained, write
from helpers import examples, twins
from run_helpers import eventually, hparams_rows, logged, pixels, summary, tensorboard

import bp_torch as bp

MARKUP = "<strong>x</strong> *y* [z](z)"
RUNS = {"digits", "idx", "table", "twin", "diverged"}
QUESTIONS = ["Is it learning, or overfitting?", "Is the gradient vanishing?", "Is the backward pass right?"]


def write_corners(folder):
    """IDX images by rows, 6 high and 8 wide. Class 1 has a bright top right corner."""
    y = np.arange(60, dtype=np.uint8) % 2
    X = np.random.default_rng(0).integers(0, 20, (60, 6, 8), np.uint8)
    X[y == 1, :2, 5:] = 255
    Path(folder).mkdir()
    write(struct.pack(">4I", 2051, *X.shape) + X.tobytes(), f"{folder}/train-images-idx3-ubyte")
    write(struct.pack(">2I", 2049, len(y)) + y.tobytes(), f"{folder}/train-labels-idx1-ubyte")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("server")):
        trained("--hidden", 0, "--iterations", 8, "--lambda", 1000, "--validation", 0.1, out="runs/digits")
        write_corners("corners")
        trained("corners", *QUICK, "--hidden", 0, out="runs/idx")
        rows = [
            [size, price, MARKUP if i % 2 == (i % 7 > 0) else "=1+1"]
            for i, (_, size, price, *_) in enumerate(shop_rows()[1:])
        ]
        for name in ("table", "twin"):
            trained(write([["size", "price", "kind"], *rows]), *QUICK, "--validation", 0.5, out=f"runs/{name}")
        blowing_up = ["--label", "price", "--activation", "relu", "--optimizer", "sgd", "--learning-rate", 5]
        assert command("train", "data.csv", *QUICK, *blowing_up, "--out", "runs/diverged") == 2
        return Path("runs").resolve()


@pytest.fixture(scope="module", params=[False, True], ids=["python", "fast"])
def get(runs, request):
    with tensorboard(runs, load_fast=request.param) as get:
        eventually(lambda: sum(any("Answers/" in t for t in tags) for tags in (get("images/tags") or {}).values()) == 5)
        yield get


def last_picture(get, run, tag):
    return pixels(get("images/individualImage?" + get(f"images/images?run={run}&tag={quote(tag)}")[-1]["query"]))


def last_text(get, run, tag, markdown="true"):
    return get(f"text/text?run={run}&tag={tag}&markdown={markdown}")[-1]["text"]


def tile(sheet, index, height, width, columns):
    zoom = sheet.shape[1] // (columns * (width + 1) + 1)
    top, left = 1 + index // columns * (height + 1), 1 + index % columns * (width + 1)
    return sheet[::zoom, ::zoom, 0][top : top + height, left : left + width].astype(float) - 128


def test_hparams_has_one_row_for_each_run_and_no_run_has_a_child(get, runs):
    rows = hparams_rows(get)
    assert rows.keys() == get("scalars/tags").keys() == RUNS
    for name, row in rows.items():
        facts = summary(runs / name)
        assert (row["lambda"], row["optimizer"], row["result/iterations"]) == (
            facts["lambda"],
            facts["optimizer"],
            facts["iterations"],
        )
        assert row.get("result/validation_accuracy") == pytest.approx(facts["validation_accuracy"])
    assert (rows["table"]["hidden"], rows["idx"]["hidden"]) == ("25", "0")


def test_images_by_columns_and_by_rows_are_both_upright(get, digits):
    X, y = digits
    ones = X[y == 1].mean(0).view(20, 20).T.numpy()
    assert (ones > 0.3).any(1).sum() > 1.5 * (ones > 0.3).any(0).sum()  # a 1 is tall
    sheet = last_picture(get, "digits", "hidden_units")
    for digit in (1, 4, 7):
        mean = (X[y == digit].mean(0) - X.mean(0)).view(20, 20).T.numpy()
        assert np.corrcoef(tile(sheet, digit, 20, 20, 4).ravel(), mean.ravel())[0, 1] > 0.8
    corner = tile(last_picture(get, "idx", "hidden_units"), 0, 6, 8, 1)
    assert np.argwhere(corner > 64).tolist() == [[i, j] for i in (0, 1) for j in (5, 6, 7)]


def test_a_diverged_run_says_so_and_keeps_its_histograms_and_its_last_good_weights(get, runs):
    assert "because it diverged" in last_text(get, "diverged", "about/ending")
    for tag in get("histograms/tags")["diverged"]:
        for *_, buckets in get(f"histograms/histograms?run=diverged&tag={tag}"):
            assert np.isfinite(buckets).all()
    assert len(get("histograms/tags")["diverged"]) == 4
    assert all(theta.isfinite().all() for theta in bp.load(runs / "diverged").network.thetas())
    assert (runs / "diverged" / "checkpoint.safetensors").exists()


@pytest.mark.parametrize("markdown", ["true", "false"])
def test_a_class_with_markup_in_its_name_stays_text(get, markdown):
    for tag in ("mistakes/list", "about/run"):
        page = last_text(get, "table", tag, markdown)
        assert "&lt;strong&gt;x&lt;/strong&gt; *y* [z](z)" in page and "=1+1" in page
        assert not re.search("<(strong|em|a)[ >]", page)


def test_the_command_and_the_versions_are_there(get):
    page = last_text(get, "idx", "about/run")
    assert "bp-torch train corners --iterations 20 --lambda 0.1 --hidden 0 --out runs/idx" in page
    assert f"bp_torch {bp.__version__}, torch {torch.__version__}" in page


def test_every_chart_of_the_layout_has_lines(get):
    categories = get("custom_scalars/layout")["category"]
    assert [category["title"] for category in categories] == QUESTIONS
    lines = {}
    for chart in (chart for category in categories for chart in category["chart"]):
        route = "custom_scalars/scalars?tag=" + quote(chart["multiline"]["tag"][0])
        lines[chart["title"]] = {tag for run in RUNS for tag in get(f"{route}&run={run}")["tag_to_events"]}
    assert len(lines) == 8 and all(lines.values())
    assert lines["Training and validation accuracy"] == {"accuracy/train", "accuracy/validation"}
    assert lines["Training and validation cost, without the penalty"] == {"cost/data", "cost/validation"}


@pytest.mark.parametrize("load_fast", [False, True])
def test_steps_0_to_5_and_then_a_resume_from_3_show_each_step_once(load_fast, tmp_path):
    def fit(iterations):
        bp.fit(twins()[0], *examples(40), iterations=iterations, log_dir=tmp_path / "runs" / "one", resume=True)

    def steps(route):
        return [each[1] for each in get(f"{route}&run=one") or []]

    fit(3)
    checkpoint = tmp_path / "runs" / "one" / "checkpoint.safetensors"
    at_3 = checkpoint.read_bytes()
    fit(5)
    with tensorboard(tmp_path / "runs", load_fast) as get:
        eventually(lambda: steps("scalars/scalars?tag=result/cost") == [5])
        checkpoint.write_bytes(at_3)
        fit(7)
        eventually(lambda: steps("scalars/scalars?tag=result/cost")[-1:] == [7])
        assert steps("scalars/scalars?tag=cost/train") == steps("scalars/scalars?tag=delta/layer_1") == list(range(8))
        assert steps("histograms/histograms?tag=histograms/weights/layer_1") == [0, 1, 2, 3, 4, 6, 7]
        (row,) = hparams_rows(get).values()
        assert row["result/cost"] == logged(checkpoint.parent)["result/cost"][-1][1]


@pytest.mark.parametrize("get", [True], ids=["fast"], indirect=True)
def test_every_tab_draws_in_a_browser(get):
    from playwright.sync_api import expect, sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        page, errors = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.set_default_timeout(120_000)
        page.on("pageerror", errors.append)
        page.goto(get.address)
        card = page.locator("card-view").first
        expect(card).to_contain_text("Is it learning?")
        expect(card.locator("img")).not_to_have_js_property("naturalWidth", 0)

        def tab(name):
            page.locator(f"[data-plugin-id={name}]").first.dispatch_event("click")
            return page.locator("plugins .plugins > :visible")

        expect(tab("scalars").locator("path[d^=M]:visible").first).to_be_attached()
        for question in QUESTIONS:
            expect(tab("custom_scalars").get_by_text(question)).to_be_visible()
        expect(tab("images").locator("img").first).not_to_have_js_property("naturalWidth", 0)
        expect(tab("distributions").locator("vz-distribution-chart path[d^=M]").first).to_be_attached()
        expect(tab("histograms").locator("vz-histogram-timeseries path.outline").first).to_be_attached()
        expect(tab("text").get_by_text(MARKUP).first).to_be_visible()
        expect(tab("hparams").locator("vaadin-grid").get_by_text(re.compile("^(table|twin)$"))).to_have_count(2)
        tab("hparams").get_by_text("PARALLEL COORDINATES VIEW").dispatch_event("click")
        expect(tab("hparams").locator("tf-hparams-parallel-coords-plot path[d^=M]:not(.domain)").first).to_be_attached()
    assert not errors
