"""The examples in the manual."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "models/README.md"]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands(*programs, pages=PAGES):
    """The words of each shell line that starts one of these."""
    lines = [line for page in pages for text in examples(page, "sh") for line in text.splitlines()]
    split = (shlex.split(line.removeprefix(".venv/bin/"), comments=True) for line in lines)
    return [words for words in split if words and words[0] in programs]
