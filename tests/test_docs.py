"""The examples in the documentation run as written, and its links resolve."""

import re
import shlex
import sys
from collections import Counter
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow.csv
import pytest
from markdown_it import MarkdownIt

import pygmbr
from pygmbr.data.demo import events_table

ROOT = Path(__file__).parents[1]
MANUAL_PAGES = [ROOT / "README.md", ROOT / "experiments/README.md", *sorted(ROOT.glob("docs/*.md"))]
ALL_PAGES = sorted({*MANUAL_PAGES, *ROOT.glob("*.md"), *ROOT.glob("experiments/**/*.md")})
# The examples of these pages start Java or worker processes.
EXTRAS_PAGES = ("spark.md", "sweeps.md")
# CI itself runs the installation and test commands.
SKIPPED_COMMANDS = ("make", "source", "pip")


def parse_page(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def find_examples(page):
    """Return (language, code) for each executable code block."""
    return [
        (token.info, token.content)
        for token in parse_page(page)
        if token.type == "fence" and token.info in ("bash", "python")
    ]


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    tokens = parse_page(page)
    titles = [
        "".join(child.content for child in tokens[index + 1].children)
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    ]
    counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {
        f"{slug}-{index}" if index else slug for slug in counts for index in range(counts[slug])
    }


def find_broken_links(page):
    """Return the relative links and images of `page` whose file or anchor does not exist."""
    children = (child for token in parse_page(page) for child in token.children or ())
    urls = filter(None, (child.attrGet("href") or child.attrGet("src") for child in children))
    broken = []
    for url in urls:
        scheme, _, path, _, anchor = urlsplit(url)
        if scheme:
            continue
        target = page.parent / unquote(path) if path else page
        if not target.exists() or (anchor and unquote(anchor) not in find_anchors(target)):
            broken.append(url)
    return broken


def get_page_id(page):
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.extras] if page.name in EXTRAS_PAGES else [])
        for page in MANUAL_PAGES
        if find_examples(page)
    ],
    ids=get_page_id,
)
def test_examples_run(page, tmp_path, monkeypatch, capsys, caplog):
    monkeypatch.chdir(tmp_path)
    events = events_table(pygmbr.generate_events(users=60, items=50)).sort_by("timestamp")
    pyarrow.csv.write_csv(events[:-100], "events.csv")
    pyarrow.csv.write_csv(events[-100:], "today.csv")

    namespace = {}
    for language, code in find_examples(page):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            arguments = shlex.split(line, comments=True)
            if arguments and arguments[0] not in SKIPPED_COMMANDS:
                assert arguments[:2] == ["python", "-m"]
                monkeypatch.setattr(sys, "argv", arguments[2:])
                import_module(arguments[2]).main()
                assert any(capsys.readouterr()) or caplog.records
                caplog.clear()


@pytest.mark.parametrize("page", ALL_PAGES, ids=get_page_id)
def test_links_resolve(page):
    assert find_broken_links(page) == []


def test_link_check_finds_missing_files_and_anchors(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `run`'s files\n## Limits\n## Limits\n```bash\n# comment\n```\n"
        "[a](#the-runs-files) [b](page.md#limits-1) [c](#comment) ![d](missing.svg)\n"
    )
    assert find_broken_links(page) == ["#comment", "missing.svg"]
