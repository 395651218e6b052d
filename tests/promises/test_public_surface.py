"""The second promise: what release 0.1.0 made public still holds. Additions are allowed.

The lists were made by the release itself; see `record.py`.
"""

import asyncio
import re

import pytest
from promises import stored, surface

import sfw_sandbox
from sfw_sandbox import aio

# These may become a marker for "not given", so their effect is tested instead.
TIMEOUT_DEFAULTS = ("timeout=1200", "timeout=30")
# Null while a limit is not in force, or while a busy supervisor has not given its figures.
MAY_BE_NULL = re.compile(r"(\[\]\.)?(limits\.memory_mib|memory_mib|peak_memory_mib|cpu_seconds)")


def accepts_the_same_calls(released, today):
    if "(" not in released or "(" not in today:
        return released == today
    old_kind, old_positional, old_named = surface.parameters(released)
    kind, positional, named = surface.parameters(today)
    if set(old_named) & set(TIMEOUT_DEFAULTS):
        old_named, named = (
            [re.sub(r"^timeout=.*", "timeout=", word) for word in words]
            for words in (old_named, named)
        )
    added = positional[len(old_positional) :] + [word for word in named if word not in old_named]
    return (
        kind == old_kind
        and positional[: len(old_positional)] == old_positional
        and [word for word in named if word in old_named] == old_named
        and all("=" in word or word.startswith("*") for word in added)
    )


@pytest.mark.parametrize(
    ("today", "holds"),
    [
        ("(a, b=1, *, c=2, timeout=30)", True),
        ("(a, b=1, new=(1, 2), *, c=2, newer=None, timeout=<unset>)", True),
        ("(a, new=0, b=1, *, c=2, timeout=30)", False),
        ("(a, *, b=1, c=2, timeout=30)", False),
        ("(a, b=2, *, c=2, timeout=30)", False),
        ("(renamed, b=1, *, c=2, timeout=30)", False),
        ("(a, b=1, *, c=2)", False),
        ("(a, b=1, *, c=2, timeout=30, required)", False),
        ("async (a, b=1, *, c=2, timeout=30)", False),
        ("attribute", False),
    ],
)
def test_the_comparison_allows_only_additions(today, holds):
    assert accepts_the_same_calls("(a, b=1, *, c=2, timeout=30)", today) == holds


def test_python_names_parameters_and_fields(project):
    released, today = stored.load("python.json"), surface.python_api()
    broken = [f"{name} is gone" for name in released["names"] if name not in today["names"]]
    broken += stored.differences(released["defaults"], today["defaults"], "defaults")
    for owner, members in {"calls": released["calls"], **released["members"]}.items():
        present = today["calls"] if owner == "calls" else today["members"][owner]
        for name, was in members.items():
            if not accepts_the_same_calls(was, now := present.get(name, "gone")):
                broken.append(f"{owner}: {name} was {was}, and is {now}")
    for name, fields in released["fields"].items():
        now = today["fields"].get(name, [])
        # Settings can be given by position, so their new fields must come last.
        kept = now[: len(fields)] if name in surface.SETTINGS else [f for f in now if f in fields]
        if kept != fields:
            broken.append(f"the fields of {name} were {fields}, and are {now}")
    for name, bases in released["bases"].items():
        broken += [f"{name} is no {base}" for base in bases if base not in today["bases"][name]]
    assert broken == []


def test_default_timeouts(project):
    async def in_asyncio():
        async with aio.Sandbox(config) as box:
            return await box.run(["true"]), await box.run_code("pass")

    # A sandbox's own timeout is its lifetime, and no default for its jobs.
    config = sfw_sandbox.Config(limits=sfw_sandbox.Limits(timeout=7200))
    with sfw_sandbox.Sandbox(config) as box:
        blocking = box.run(["true"]), box.run_code("pass")
    for results in (blocking, asyncio.run(in_asyncio())):
        assert [result.limits.timeout for result in results] == [1200, 30]
    assert sfw_sandbox.run_code("pass").limits.timeout == 30


def test_a_missing_file_is_still_both_kinds_of_error(project):
    with sfw_sandbox.Sandbox() as box, pytest.raises(FileNotFoundError) as failure:
        box.files.read("/tmp/missing")
    assert isinstance(failure.value, sfw_sandbox.SandboxError)


def test_verbs_and_flags():
    today = surface.verbs()
    broken = []
    for verb, released in stored.load("verbs.json").items():
        now = today.get(verb, {"arguments": None, "flags": {}})
        allowed = [(kind, f"optional {kind}") for kind in released["arguments"]]
        arguments = now["arguments"] or []
        kept = len(arguments) >= len(allowed) and all(map(tuple.__contains__, allowed, arguments))
        if not kept or not all("optional" in kind for kind in arguments[len(allowed) :]):
            broken.append(f"{verb} took {released['arguments']}, and takes {now['arguments']}")
        for flag in released["flags"] | now["flags"]:
            was, facts = (set(side["flags"].get(flag, "").split()) for side in (released, now))
            if was - facts or "required" in facts - was:
                broken.append(f"{verb} {flag} was {sorted(was)}, and is {sorted(facts)}")
    assert broken == []


def test_exit_codes_and_json_fields(own_sfw):
    released, today = stored.load("outputs.json"), surface.outputs(own_sfw)
    broken = []
    for label, was in released.items():
        now = today[label]
        if now["exit_code"] != was["exit_code"]:
            broken.append(f"{label}: exited with {was['exit_code']}, and now {now['exit_code']}")
        for part in ("json", "report"):
            for path, kind in was.get(part, {}).items():
                found = now[part].get(path, "gone")
                fits = (
                    found == kind
                    or (kind, found) == ("number", "integer")
                    or (kind == "null" and found != "gone")
                    or (found == "null" and MAY_BE_NULL.fullmatch(path))
                )
                if not fits:
                    broken.append(f"{label}: {path} in the {part} was {kind}, and is {found}")
    assert broken == []
