"""Runs the `sh` and `python` blocks of each page in order, in a folder that holds a copy of the examples."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from duacompiler.options.networks import CompileOptions
from duacompiler.reports.report import Report

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", page.read_text("utf-8"))


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: str(page.relative_to(ROOT)))
def test_the_commands_of_a_page_run(page, tmp_path, monkeypatch):
    if any("npm" in code for _, code in blocks(page)) and not shutil.which("npm"):
        pytest.skip("this page needs Node")
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("node_modules"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {"__name__": __name__}
    for language, code in blocks(page):
        if language == "python":
            exec(code, namespace)
        else:
            result = subprocess.run(["bash", "-e", "-c", code], capture_output=True, text=True)
            assert result.returncode == 0, result.stdout + result.stderr


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^)#]+)", page.read_text("utf-8"))]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


def test_links_lead_to_headings():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8").lower())
        return {re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings}

    links = [
        (page.parent / file if file else page, anchor)
        for page in (*PAGES, ROOT / "CHANGELOG.md")
        for file, anchor in re.findall(r"\]\(([^)#]*)#([^)]+)", page.read_text("utf-8"))
    ]
    assert links and [(page, anchor) for page, anchor in links if anchor not in anchors(page)] == []


def test_every_option_and_report_field_is_documented():
    options, fields = ((ROOT / "docs" / name).read_text("utf-8") for name in ("compile.md", "reports.md"))
    typed = [name for name, option in CompileOptions.declared().items() if option.cli is not None]
    flags = {"--" + name.replace("_", "-") for name in typed} - {"--passes", "--output"} | {"--pass"}
    assert [flag for flag in flags if flag not in options] == []
    assert [field for field in Report.model_fields if f"`{field}`" not in fields] == []


def test_the_figures_of_the_paper_draw():
    pytest.importorskip("matplotlib")
    script = runpy.run_path(str(ROOT / "examples" / "paper_figures.py"))
    network = script["cybenko_network"]()
    assert [len(axes.lines) for axes in script["figures_1_to_4"](network).axes] == [2, 5, 4, 21]
    assert len(script["example_5"]().axes[0].lines) == 12
    edges = [line.get_ydata()[0] for line in script["edges_against_epsilon"](network, (0.5,)).axes[0].lines]
    assert len(edges) == 6 and edges[0] < min(edges[1:5])
