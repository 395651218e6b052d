"""A trace as the report has it, with a few lines that say what matters."""

from collections.abc import Iterable
from typing import Any

from .._model.errors import printable, shortened
from .._plan.advisor import Advisor
from .._plan.plan import Plan
from .._wire import layout
from .findings import REFUSALS, Findings

_MOST_SHOWN = 5
_WIDEST = 100
_LOOK_UPS = ("127.0.0.1:53", "[::1]:53", f"{layout.RESOLVER}:53")


def report(findings: Findings, since: float, dropped: int, plan: Plan) -> dict[str, Any]:
    def subjects(kind: str) -> list[str]:
        return [subject for subject, _ in findings.since(since, kind)]

    advisor = Advisor(plan)
    read_only = [path for path, error in findings.since(since, "forbidden") if error == "EROFS"]
    unmounted = list(filter(advisor.is_worth_mounting, subjects("unmounted")))
    places = [place for place in subjects("connections") if place not in _LOOK_UPS]
    if len(places) < len(subjects("connections")):
        places.append("a name server")
    lines = [
        _line("looked for credentials", subjects("credentials")),
        _line("opened hidden paths", subjects("hidden")),
        _line("could not write", read_only, read_only and advisor.for_write(read_only[0])),
        _line("was denied", [path for path in subjects("forbidden") if path not in read_only]),
        _line("missed files of the host", unmounted, "if it needs one, add --ro PATH"),
        _line("dialled", places),
        _line("ran", [path.rpartition("/")[2] for path in subjects("programs")], most=12),
        f"{dropped} more events were not kept" if dropped else "",
    ]
    return {
        "refused": [{"path": p, "error": error} for p, error in findings.since(since, *REFUSALS)],
        "programs": subjects("programs"),
        "connections": subjects("connections"),
        "dropped": dropped,
        "summary": list(filter(None, lines)),
    }


def _line(what: str, items: Iterable[str], advice: object = None, most: int = _MOST_SHOWN) -> str:
    if not (items := list(dict.fromkeys(items))):
        return ""
    text = ", ".join(shortened(printable(item), _WIDEST) for item in items[:most])
    if len(items) > most:
        text += f" and {len(items) - most} more"
    return f"{what}: {text}" + (f" ({printable(str(advice))})" if advice else "")
