"""Each protection that the security page claims names the tests that hold it to its word."""

import re

from harness import ROOT


def protected_rows():
    page = (ROOT / "docs/security.md").read_text()
    section = page.partition("\n## Protected\n")[2].partition("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| ")]
    return [
        re.split(r"(?<!\\)\|", line)[1:-1] for line in lines if not line.startswith("| Against ")
    ]


def test_each_protection_names_a_test_that_exists():
    existing = {
        name
        for path in (ROOT / "tests").rglob("test_*.py")
        for name in re.findall(r"^def (test_\w+)\(", path.read_text(), re.MULTILINE)
    }
    rows = protected_rows()
    assert rows, "the page has no table under its Protected heading"
    named = {row[0].strip(): re.findall(r"`(?:[^`]*::)?(test_\w+)`", row[-1]) for row in rows}
    assert [threat for threat, names in named.items() if not names] == []
    assert [name for names in named.values() for name in names if name not in existing] == []
