"""Check the manual's lists, links, error codes and examples against the product."""

import re
from pathlib import Path

from tailrace.settings.table import SETTINGS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These fields, settings and attributes only look like error codes.
NOT_CODES = {"source.name", "source.ts_ms", "source.snapshot", "source.version", "source.connector"}
NOT_CODES |= {"snapshot.mode", "canal.passwd", "consumer.ended", "state.seq"}


def listed(heading):
    """Return the first word of each code span in the first column of a section's tables."""
    section = (ROOT / "docs/getting-started.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return {word for cell in re.findall(r"^\|(.*?)\|", section, re.M) for word in re.findall(r"`([\w-]+)[^`]*`", cell)}


def prose(page):
    """Return a page without its code blocks."""
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def anchors(page):
    """Return the anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_command_is_listed(tailrace):
    assert listed("Commands") == set(re.findall(r"^    (\w[\w-]*)", tailrace("--help").stdout, re.M))


def test_every_setting_is_listed():
    assert set(SETTINGS) <= listed("Settings")


def test_the_readme_has_a_row_for_every_page():
    rows = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text(), re.M)
    assert sorted(rows) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_error_code_in_the_manual_exists():
    table = (ROOT / "docs/errors.md").read_text().split("## Areas\n")[1].split("\n## ")[0]
    areas = "|".join(re.findall(r"`(\w+)`", "".join(re.findall(r"^\|(.*?)\|", table, re.M))))
    code = rf"((?:{areas})\.[a-z_]+)"
    manual = "".join(page.read_text() for page in PAGES)
    named = set(re.findall(rf"(?:`|^code: ){code}(?:`|$)", manual, re.M)) - NOT_CODES
    files = [file for folder in ("actors", "protocol", "tailrace") for file in (ROOT / folder).rglob("*.py")]
    assert "source.binlog_purged" in named
    assert named - set(re.findall(f'"{code}"', "".join(file.read_text() for file in files))) == set()


def test_the_readers_example_prints_the_snapshot(shop, capsys):
    shop.sql("INSERT INTO t VALUES (1, 'kettle'), (2, 'pan')")
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/readers.md").read_text(), re.S)
    exec(re.sub(r'"mysql://.*"', repr(shop.url), example), {})
    assert capsys.readouterr().out.splitlines() == [
        "read t {'id': 1, 'v': 'kettle'}",
        "read t {'id': 2, 'v': 'pan'}",
        "completed: finished",
    ]
