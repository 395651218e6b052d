"""Drawing `diff --summary` in a given number of lines."""

from collections import Counter
from typing import Any

from .._config.errors import printable
from . import tables

_VERBS = ("added", "changed", "deleted")
_MARKS = {"added": "+", "changed": "~", "deleted": "-"}
Item = dict[str, Any]


def lines(facts: dict[str, Any], height: int, width: int) -> list[str]:
    """However many paths one kind of attention has, each other kind keeps a line."""
    attention, folded, other = facts["attention"], facts["folded"], facts["other"]
    room = height - 1 - sum(map(bool, (attention, folded, other)))
    reserved = min(len(folded), 3) + min(len(other), 3)
    first = _attention(attention, room - reserved)
    second = _folded(folded, max(1, min(5, room - len(first) - min(len(other), 3))))
    third = _other(other, max(1, room - len(first) - len(second)))
    drawn = [_fit(f"{facts['id']}: {_counts(facts) or 'no changes'}", width)]
    for heading, style, rows in (
        ("Could run later, or hide something", "bold yellow", first),
        ("Folded", "bold", second),
        ("Other changes", "bold", third),
    ):
        if rows:
            drawn += [tables.paint(heading, style), *(_fit(f"  {row}", width) for row in rows)]
    return drawn


def _fit(text: str, width: int) -> str:
    """Cut in the middle, since a path's last name says the most."""
    text = printable(text)
    head = width * 3 // 5
    return text if len(text) <= width else f"{text[:head]}...{text[head + 3 - width :]}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{counts[verb]:,} {verb}" for verb in _VERBS if counts.get(verb))


def _marked(item: Item) -> str:
    target = f" -> {item['target']}" if "target" in item else ""
    return f"{_MARKS[item['change']]} {item['path']}{target}"


def _attention(items: list[Item], room: int) -> list[str]:
    kinds: dict[str, list[Item]] = {}
    for item in items:
        kinds.setdefault(item["reason"], []).append(item)
    shares = dict.fromkeys(kinds, 1)
    while sum(shares.values()) < min(room, len(items)):
        shares[min((k for k in kinds if shares[k] < len(kinds[k])), key=shares.__getitem__)] += 1
    rows = []
    for kind, listed in kinds.items():
        rows += [f"{kind:<23} {_marked(item)}" for item in listed[: shares[kind]]]
        if more := len(listed) - shares[kind]:
            rows[-1] += f" and {more:,} more"
    return rows


def _folded(directories: list[Item], room: int) -> list[str]:
    totals: dict[str, Counter[str]] = {}
    names = Counter(directory["path"].rpartition("/")[2] for directory in directories)
    for directory in directories:
        name = directory["path"].rpartition("/")[2]
        is_merged = len(directories) > room and names[name] > 1
        total = totals.setdefault(f"*/{name}" if is_merged else directory["path"], Counter())
        total.update({key: number for key, number in directory.items() if key != "path"})
    rows = []
    for path, total in sorted(totals.items(), key=lambda pair: -pair[1]["bytes"]):
        executables = f", {total['executables']:,} executable" if total["executables"] else ""
        rows.append(f"{path}/  {_counts(total)}{executables}, {tables.size(total['bytes'])}")
    return _at_most(rows, room)


def _other(items: list[Item], room: int) -> list[str]:
    """Path by path if that fits, or else by directory, as deep as fits."""
    if len(items) <= room:
        return list(map(_marked, items))
    for depth in (3, 2, 1):
        groups: dict[str, list[Item]] = {}
        for item in items:
            groups.setdefault("/".join(item["path"].split("/", depth)[:depth]), []).append(item)
        if len(groups) <= room:
            break
    rows = [
        f"  {top}/  {_counts(Counter(item['change'] for item in group))}"
        if group[1:]
        else _marked(group[0])
        for top, group in sorted(groups.items(), key=lambda pair: -len(pair[1]))
    ]
    return _at_most(rows, room)


def _at_most(rows: list[str], room: int) -> list[str]:
    if len(rows) <= room:
        return rows
    return [*rows[: room - 1], f"and {len(rows) - room + 1:,} more; see --stat"]
