"""After a failure: the user's settings that the tool in question did not get."""

import os
import re

from .._sys import host
from .plan import Plan

# Each tool's names in a command, and how it speaks of a failure.
_SIGNS = {
    "git": ("git", r"(?m)^fatal: |^git: |\bgit (?:clone|commit|fetch|push|pull|ls-remote)\b"),
    "npm": ("npm npx pnpm yarn", r"(?m)^npm (?:ERR|error)|ERR_PNPM"),
    "uv": ("uv uvx", r"\buv (?:run|sync|pip|lock|add)\b|No solution found when"),
    "go": ("go", r"(?m)^go: |\bgo (?:build|test|mod|get|run)\b"),
    "pip": ("pip pip3", "No matching distribution"),
    "cargo": ("cargo", r"\bcargo (?:build|test|fetch)\b"),
}
_MOST_NAMED = 12


def hints(plan: Plan, output: str) -> list[str]:
    words = set(re.findall(r"[\w.-]+", " ".join(plan.job.argv)))
    found = []
    for tool, (programs, failure) in _SIGNS.items():
        if not words.intersection(programs.split()) and not re.search(failure, output):
            continue
        if names := plan.advice.left_out.get(tool):
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            found.append(
                f"these {tool} settings of yours were left out: {', '.join(names[:_MOST_NAMED])}"
                f"{more}; if one is needed, give it in the command or with -e"
            )
        if tool == "npm" and (unset := _unset_in_npmrc(plan)):
            found.append(f"the project's .npmrc uses {unset}, which was left out; add -e {unset}")
    return found


def _unset_in_npmrc(plan: Plan) -> str | None:
    """Never a credential's name: the project may be fishing for one."""
    from .credentials import is_credential
    from .toolfiles import NPM_REFERENCE

    text = host.read_text(f"{plan.advice.cwd}/.npmrc")
    for name, _ in NPM_REFERENCE.findall(text):
        value = os.environ.get(name)
        if value and name not in plan.job.env and not is_credential(name, value):
            return str(name)
    return None
