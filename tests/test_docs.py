"""The manual is true: its code runs, its quotations are the source's, and its links and options are all there.

Each page's blocks run in order in a folder that holds only `scripts`, and the reader's own files that the pages name:
`my.csv`, `new.csv` and `ex4.py`. A block's language says how it runs.

    python   In one namespace for the page. If its first line is `# NAME.py`, it is saved under that name, and a later
             block must run it. If the text before it ends in a link to a Python file and a colon, it is also a
             quotation, whose lines must stand in that order within one definition in the file.
    sh       A command on each line, which must succeed unless its comment says "exits with status N". `run_line` has
             the few that cannot run as they are written.
    octave   In `octave-cli`, where that is installed.
    text     Output. Directly after a block, each of its lines must be among what that printed, in order.
    math     Not code.
"""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from run_helpers import SAVED, eventually, free_port, tensorboard

from bp_torch.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE, NOT_CODE = {"python", "sh", "octave"}, {"text", "math"}
FENCE = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)


class Block(NamedTuple):
    language: str
    body: str
    before: str  # the text since the last block


def read(path):
    return path.read_text(encoding="utf-8")


def blocks(page):
    parts = FENCE.split(read(page))
    return [Block(*block) for block in zip(parts[1::3], parts[2::3], parts[::3], strict=False)]


def prose(page):
    return FENCE.sub("", read(page))


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scripts").symlink_to(ROOT / "scripts")
    for name in ("my.csv", "new.csv"):
        shutil.copy(SAVED / "shop.csv", name)
    Path("ex4.py").write_text("from student import cost_function\nnnCostFunction = cost_function('slope of a')\n")
    monkeypatch.setattr(sys, "path", [*sys.path])  # `bp-torch check` adds to it
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def shell(line, **variables):
    return subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", line], env=os.environ | variables, timeout=300
    ).returncode


def on_loopback():
    """torchrun takes any option from a variable whose name starts with PET_."""
    address = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(free_port())}
    return address | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})


def run_line(line):
    """Its exit status."""
    match shlex.split(
        line if torch.cuda.is_available() else line.replace("--device cuda", "--device cpu"), comments=True
    ):
        case ["make", "setup", "&&", "source", ".venv/bin/activate"]:  # the tests' environment stands in for it
            return run_line("make setup")
        case ["make", *arguments]:  # a dry run, since these install packages, or start the tests again
            return shell(shlex.join(["make", "-n", "-C", str(ROOT), *arguments]))
        case ["tensorboard", "--logdir", folder]:  # it never returns, and its usual port may be taken
            with tensorboard(Path(folder).resolve()) as get:
                assert eventually(lambda: any((get("scalars/tags") or {}).values()))
            return 0
        case ["torchrun", *_]:
            return shell(line, **on_loopback())
        # Our own command runs in this process, which saves importing torch for each line.
        case ["python", "scripts/train.py", *arguments]:
            return main(["train", *arguments])
        case ["bp-torch", *arguments, ">", file]:
            with Path(file).open("w", encoding="utf-8") as output, redirect_stdout(output):
                return main(arguments)
        case ["bp-torch", *arguments]:
            return main(arguments)
    return shell(line)


def expected_status(line):
    return int(found[1]) if (found := re.search(r"#.*exits with status (\d+)", line)) else 0


def assert_printed(shown, printed):
    """Its lines are among those printed, in order. Counts and rounding errors may differ, but no other number."""

    def parts(line):
        decimals = [float(each) for each in re.findall(r"-?\d+\.\d+(?![\de])", line)]
        return re.sub(r"-?\d+(\.\d+)?(e[-+]?\d+)?|\s", "", line), decimals

    remaining = map(parts, printed.splitlines())
    for line in filter(str.strip, shown.splitlines()):
        words, numbers = parts(line)
        assert (words, pytest.approx(numbers, rel=1e-3)) in remaining, f"{line!r} is not in:\n{printed}"


@for_each([page for page in PAGES if CODE & {block.language for block in blocks(page)}])
@pytest.mark.usefixtures("readers_folder")
def test_every_block_runs(page, capfd):
    names, not_yet_run, printed, skipped = {}, set(), None, set()
    for language, body, before in blocks(page):
        if language == "text" and printed is not None and not before.strip():
            assert_printed(body, printed)
        elif language == "python" and (script := re.match(r"# (\w+\.py)\n", body)):
            Path(script[1]).write_text(body, encoding="utf-8")
            not_yet_run.add(script[1])
        elif language == "python":
            exec(compile(body, f"a block of {page.name}", "exec"), names)
        elif language == "sh":
            for line in body.replace("\\\n", "").splitlines():
                assert run_line(line) == expected_status(line), line
                not_yet_run -= set(line.split()) if line.startswith(("python", "torchrun")) else set()
        elif language == "octave" and shutil.which("octave-cli"):
            assert shell(shlex.join(["octave-cli", "--quiet", "--norc", "--eval", body])) == 0
        elif language == "octave":
            skipped.add(language)
        output = "".join(capfd.readouterr())
        printed = output if language in CODE - skipped else None
    assert not not_yet_run
    if skipped:
        pytest.skip("the other blocks ran, but Octave is not installed")


@for_each(PAGES)
def test_no_block_escapes_being_run(page):
    assert {block.language for block in blocks(page)} <= CODE | NOT_CODE
    assert not re.findall(r"```|~~~|<pre|\n\n(?: {4}|\t)", prose(page)), "an unclosed or indented block"


def quotations(page):
    for block in blocks(page):
        if link := re.search(r"\]\(([^)]+\.py)\):\s*\Z", block.before):
            yield pytest.param(page.parent / link[1], block.body, id=block.body.split("(")[0].split(":")[0])


@pytest.mark.parametrize(("file", "quotation"), [each for page in PAGES for each in quotations(page)])
def test_a_quotation_is_in_its_file(file, quotation):
    source = read(file)

    def is_in(definition):
        remaining = map(str.strip, ast.get_source_segment(source, definition).splitlines())
        return all(line.strip() in remaining for line in quotation.splitlines() if line)

    assert any(map(is_in, ast.parse(source).body)), f"{file.name} no longer has:\n{quotation}"


def test_the_equations_page_quotes_every_equation():
    source, quoted = read(ROOT / "bp_torch/equations.py"), [*quotations(ROOT / "docs/equations.md")]
    expected = {*re.findall(r"^def \w+", source, re.MULTILINE), "class SquaredError", "class SigmoidCrossEntropy"}
    assert {each.id for each in quoted} >= expected | {"SIGMOID = Activation", "odd.append"}


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    targets = re.findall(r'(?:\]\(|src="|href=")([^)"\s]+)', text)
    return [target.partition("#")[::2] for target in targets if "://" not in target]


@for_each([*PAGES, ROOT / "CHANGELOG.md"])
def test_links_resolve(page):
    def resolves(name, anchor):
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page) if not resolves(*link)] == []


def test_the_readme_links_to_every_page():
    assert {ROOT / name for name, _ in links(PAGES[0])} >= set(PAGES[1:])


def test_scripts_that_the_pages_name_exist():
    named = {ROOT / name for page in PAGES for name in re.findall(r"scripts/[\w/]+\.py", read(page))}
    assert len(named) > 5 and all(path.exists() for path in named)


def test_pages_that_the_code_names_exist():
    sources = [*ROOT.glob("bp_torch/**/*.py"), *ROOT.glob("scripts/**/*.py")]
    named = {ROOT / name for file in sources for name in re.findall(r"docs/[\w-]+\.md", read(file))}
    assert named
    assert named <= set(PAGES)


def test_the_command_line_page_has_every_command_and_option(capsys):
    def help_of(*command):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        return capsys.readouterr().out

    def options(text):
        return set(re.findall(r"--[a-z][a-z-]*[a-z]|--[a-z]", text)) - {"--help"}

    _, *parts = re.split(r"^## (.*)", prose(ROOT / "docs/command-line.md"), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], map(options, parts[1::2]), strict=True))
    assert sections.keys() == set(re.findall(r"^ {4}(\w+) ", help_of(), re.MULTILINE))
    for command, described in sections.items():
        shared = sections["train"] if command in ("sweep", "predict") else set()  # their sections refer to it
        assert options(help_of(command).split("\n\n")[0]) - shared - described == set(), command
    assert set().union(*sections.values()) <= set().union(*(options(help_of(command)) for command in sections))
