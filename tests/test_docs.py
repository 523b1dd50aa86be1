"""Runs the examples of the README and the manual."""

import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import blockloop as bl
from blockloop.diagrams.catalog import LIBRARY
from blockloop.diagrams.reference import markdown

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    """A fence with a file name is written, `python` is run, and so is each line of `console`."""
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    for language, file, code in FENCE.findall(text):
        if file:
            Path(file).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "console":
            for line in re.findall(r"^\$ (.*)", code, re.MULTILINE):
                subprocess.run(
                    [sys.executable, "-m", *shlex.split(line, comments=True)], check=True
                )
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", FENCE.sub("", text)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [title.lower().replace(" ", "-") for title in titles]


def test_the_block_reference_is_current():
    assert (ROOT / "docs/blocks.md").read_text(encoding="utf-8") == markdown(LIBRARY), (
        "run `make docs`"
    )


def test_the_architectures_example_is_current(command):
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    fences = {language: code for language, _, code in FENCE.findall(page)}
    Path("loop.yaml").write_text(fences["yaml"], encoding="utf-8")
    assert command("check loop.yaml --graph") == fences["text"]
    _, source = bl.export_c(bl.load("loop.yaml"), ".")
    assert textwrap.indent(fences["c"], "    ") in source.read_text(encoding="utf-8")


def test_the_quadrotor_in_python_is_the_example():
    in_python = runpy.run_path(str(ROOT / "docs/quadrotor.py"))["result"]
    in_yaml = bl.simulate(bl.load("quadrotor_pd"))
    assert np.array_equal(in_python["plant.position"], in_yaml["plant.position"])


def test_the_comparisons_table_is_current():
    gust = runpy.run_path(str(ROOT / "docs/gust.py"))
    page = (ROOT / "docs/comparison.md").read_text(encoding="utf-8")
    measured, printed = (
        np.array(re.findall(r"\| (\d+) (?=\|)", text), float)
        for text in (gust["table"](gust["flights"]()), page)
    )
    np.testing.assert_allclose(measured, printed, atol=1)
