"""The table of options, and the options that were given in a command line or a profile.

An option is declared once, by `setting`, as a field of `Config`, `Limits` or `Options`. Its flag,
its help, its key in a profile and its line in a dry run all follow from that.
"""

from __future__ import annotations

import os

from . import checks
from .errors import SandboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

# An option's scope decides which verbs take it.
SANDBOX = "sandbox"  # It is fixed at boot.
WORKSPACE = "workspace"  # The same, but `batch` and `serve` have no flag for it.
EXCLUSIVE = "exclusive"  # It serves one sandbox alone, so a pool refuses it.
JOB, FOREGROUND, SNIPPET = "job", "foreground job", "snippet"
VERB = "verb"  # Each verb that takes it names it.
CALL = "call"  # The same, and a profile cannot hold it.
# Its group is the heading that it has in the help.
FILES, NETWORK, LIMITS, PROCESS = "Files", "Network", "Limits", "The process"
CODE, REPORTING, COMMON = "Code", "Reporting", "Common options"

TABLE: dict[str, Setting] = {}


class Setting:
    """`usage` has the flags and then any placeholder, as in "-w --workdir DIR" or "--cow/--no-cow".

    check: given a value and the flag, returns the value to keep or raises.
    shown_default: what the help says of the default.
    job_help: the help of a sandbox's limit that one job in it can have too.
    items: the types that a list's entries may have in a profile.
    """

    def __init__(
        self,
        default: object,
        usage: str,
        scope: str,
        group: str,
        help: str,
        check: Callable[[Any, str], object] | None = None,
        *,
        choices: Sequence[str] = (),
        shown_default: str = "",
        job_help: str = "",
        is_path: bool = False,
        items: tuple[type, ...] = (str,),
    ) -> None:
        self.default, self.scope, self.group, self.help = default, scope, group, help
        self._check, self.choices, self.shown_default = check, choices, shown_default
        self.job_help, self.is_path, self.items = job_help, is_path, items
        self.flags = [word for word in usage.split() if word[0] == "-"]
        self.placeholder = "" if usage.split() == self.flags else usage.split()[-1]
        self.key, _, negation = self.flags[-1][2:].partition("/")
        self.is_boolean, self.is_negatable = not (self.placeholder or choices), bool(negation)
        self.is_list = isinstance(default, tuple)
        # What click gives if the flag is left out.
        self.unset = () if self.is_list else False if self.is_boolean and not negation else None

    def __set_name__(self, owner: type, name: str) -> None:
        self.name, TABLE[name] = name, self
        setattr(owner, name, self.default)

    def checked(self, value: Any) -> Any:
        """For the Python API, whose errors name a list or a boolean by its field."""
        if value is None and self.default is None:
            return None
        if self.is_boolean:
            return checks.boolean(value, self.name)
        if self.choices and value not in self.choices:
            raise SandboxError(f"invalid --{self.key} {value!r}: use {' or '.join(self.choices)}")
        label = self.name if self.is_list else "--" + self.key
        return self._check(value, label) if self._check else value


# To the type checker, a field's setting is its default.
setting: Callable[..., Any] = Setting


def in_scope(*scopes: str) -> list[Setting]:
    return [option for option in TABLE.values() if option.scope in scopes]


class Options:
    """Any option of the table by its field's name, as click gives it: text, or else `unset`.

    Those declared here have no field of the same name in `Config` or `Limits`.
    """

    # fmt: off
    ro: tuple[str, ...] = setting(
        (), "--ro SRC[:DST]", SANDBOX, COMMON, "Mount a path read-only.", is_path=True
    )
    rw: tuple[str, ...] = setting(
        (), "--rw SRC[:DST]", SANDBOX, COMMON,
        "Mount a path writable, or make one in the project: writes reach the host.", is_path=True,
    )
    no_toolchains: bool = setting(
        False, "--no-toolchains", SANDBOX, FILES, "Do not mount the installations on PATH."
    )
    preload: tuple[str, ...] = setting(
        (), "--preload MODULE", VERB, CODE, "Import this before a Python job arrives."
    )
    compile_timeout: str | None = setting(
        None, "--compile-timeout DURATION", SNIPPET, CODE, "For a compiler.", shown_default="2m"
    )
    max_artifacts: str | None = setting(
        None, "--max-artifacts N", SNIPPET, CODE, "Refuse more.", shown_default="20"
    )
    max_artifact_size: str | None = setting(
        None, "--max-artifact-size SIZE", SNIPPET, CODE, "Refuse larger ones.", shown_default="10m"
    )
    artifact_types: str | None = setting(
        None, "--artifact-types LIST", SNIPPET, CODE, "Accepted endings, or *.",
        shown_default="csv,html,jpeg,jpg,json,pdf,png,svg",
    )
    profile: str | None = setting(
        None, "--profile NAME", CALL, COMMON, "Start from the options that `profile save` stored."
    )
    detach: bool = setting(
        False, "-d --detach", CALL, COMMON, "Run in the background, and print the id."
    )
    id: str | None = setting(
        None, "--id ID", CALL, COMMON, "Name it. Starting the same id again starts nothing."
    )
    warm: bool | None = setting(
        None, "--warm/--no-warm", VERB, COMMON,
        "Use a sandbox that the last run left booted, and leave one for 5 minutes.",
    )
    as_json: bool = setting(False, "--json", CALL, REPORTING, "Print JSON.")
    report: str | None = setting(
        None, "--report FILE", VERB, REPORTING, "Write the verdict as JSON.", is_path=True
    )
    stats: bool = setting(
        False, "--stats", VERB, REPORTING, "Print time, memory and output figures on stderr."
    )
    dry_run: bool = setting(
        False, "--dry-run", CALL, REPORTING, "Show what would be exposed and why; run nothing."
    )
    quiet: bool = setting(False, "-q --quiet", VERB, REPORTING, "Drop notices and hints.")
    # fmt: on

    def __init__(self, **given: Any) -> None:
        vars(self).update((k, value) for k, value in given.items() if value != TABLE[k].unset)

    def __getattr__(self, name: str) -> Any:
        return TABLE[name].unset

    def replace(self, **changes: Any) -> Options:
        return Options(**vars(self) | changes)

    def profile_name(self) -> str:
        """Empty for none, so `--profile ''` overrides the variable."""
        variable = os.environ.get("SFW_SANDBOX_PROFILE", "").strip()
        return variable if self.profile is None else self.profile

    def wants_warm(self) -> bool:
        if self.warm is not None:
            return self.warm
        text = os.environ.get("SFW_SANDBOX_WARM", "").strip()
        if text.lower() not in ("", "0", "false", "no", "1", "true", "yes"):
            raise SandboxError(f"invalid SFW_SANDBOX_WARM {text!r}: write 1 or 0")
        return text.lower() in ("1", "true", "yes")
