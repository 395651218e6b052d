"""Drawing `--dry-run`."""

import os
import shlex
import textwrap
from typing import Any

from .. import dry_run
from .._config.config import config_from
from .._config.errors import printable
from .._config.options import Options
from .._config.units import format_duration
from .._net.netrules import authority
from . import printing, tables

_STYLES = {
    "rw": "bold red",
    "cow": "yellow",
    "hidden": "green",
    "filtered": "green",
    "tmpfs": "cyan",
}


def announce(facts: dict[str, Any], options: Options) -> None:
    """Say what a dry run found, as a run would before its command starts."""
    for notice in (*facts["notices"], *(facts["asides"] if os.isatty(2) else ())):
        printing.notify(notice, quiet=options.quiet)


def show_plan(options: Options, argv: list[str] | None, *, shell: bool = False) -> int:
    facts = dry_run(argv, config_from(options), shell=shell)
    announce(facts, options)
    if options.as_json:
        printing.print_json(facts)
        return 0
    rows = [
        [
            _place(mount),
            tables.Styled(mount["mode"], _STYLES.get(mount["mode"], "")),
            mount["reason"],
        ]
        for mount in facts["mounts"]
    ]
    tables.show(["PATH", "MODE", "WHY"], rows)
    print()
    is_writable = any(mount["mode"] == "rw" for mount in facts["mounts"])
    limits = [f"{name.replace('_', '-')}={_limit(name, n)}" for name, n in facts["limits"].items()]
    for label, words in (
        ("Options", [as_flags(facts["options"])]),
        ("Image", [facts["image"][key] for key in ("name", "id") if facts["image"]]),
        ("Starts in", [facts["workdir"]]),
        ("User", [facts["user"]]),
        ("Network", facts["allow_net"] or [facts["network"]]),
        ("Secrets", [", ".join(dict.fromkeys(map(_secret, facts["secrets"])))]),
        ("Forwards", [_link(link, "->") for link in facts["forward"]]),
        ("Publishes", [_link(link, "<-") for link in facts["publish"]]),
        ("Continues", [facts["from"] or ""]),
        ("Locks", ["guarded" if facts["guards_locks"] else "not guarded"] * is_writable),
        ("Limits", [*limits, f"on-max-output={facts['on_max_output']}"]),
        ("Variables", facts["env"]),
        ("Passes", [str(number) for number in (0, 1, 2, *facts["pass_fds"])]),
        ("Files", facts["files"]),
        ("OCI spec", ["shown with --json"]),
    ):
        lines = textwrap.wrap(
            printable(" ".join(words)), 88, break_on_hyphens=False, break_long_words=False
        )
        if lines:
            print(f"{label:<11}" + f"\n{'':<11}".join(lines))
    return 0


def as_flags(settings: dict[str, Any]) -> str:
    words = []
    for key, value in settings.items():
        if isinstance(value, bool):
            words.append(f"--{key}" if value else f"--no-{key}")
        else:
            for item in value if isinstance(value, list) else [value]:
                words += [f"--{key}", str(item)]
    return shlex.join(words)


def _secret(secret: dict[str, Any]) -> str:
    return f"{secret['name']} at {' and '.join(secret['hosts'])}"


def _link(link: dict[str, Any], arrow: str) -> str:
    host = link.get("host") or link["host_address"]
    return f"{link['port']}{arrow}{authority(host, link['host_port'])}"


def _place(mount: dict[str, str]) -> str:
    moved = mount["source"] not in (None, mount["destination"])
    return mount["destination"] + (f" (from {mount['source']})" if moved else "")


def _limit(name: str, value: float | None) -> str:
    if value is None:
        return "none"
    return format_duration(value) if name in ("timeout", "cpu_time") else str(value)
