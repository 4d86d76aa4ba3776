"""`make bench ONLY=manual` runs the commands of the docs; these are the quick checks."""

import re
import subprocess

import pytest
import typer

import messages
import robots
from amodal_recon.cli.main import make_app
from pages import PAGES, ROOT, commands, examples


def test_the_python_examples_run(tmp_path, monkeypatch):
    messages.write_bag(tmp_path / "my_bag", robots.mounts() + robots.motion() + robots.camera())
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in examples(ROOT / "docs/python.md", "python"):
        exec(example, names)
    assert names["report"].cells["occupied"] > 100


def test_every_command_has_options_that_exist():
    found = commands("amodal-recon")
    assert len(found) > 20
    for _, name, *words in found:
        typer.main.get_command(make_app([name])).commands[name].make_context(name, words)
    for words in commands("make"):
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
