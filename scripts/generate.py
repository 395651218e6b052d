"""Write the man pages, the completions and docs/commands.md from the CLI, or `--check` them."""

import inspect
import re
import sys
import textwrap
from collections import Counter
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from sfw_sandbox import __version__
from sfw_sandbox._cli.group import GROUPS, VERBS, group
from sfw_sandbox._cli.options import Rows, groups

ROOT = Path(__file__).resolve().parent.parent
NAME = "sfw-sandbox"
COMPLETIONS = {"bash": f"{NAME}.bash", "zsh": f"_{NAME}", "fish": f"{NAME}.fish"}

ENVIRONMENT = [
    (
        "SFW_SANDBOX_TIMEOUT, SFW_SANDBOX_MEMORY_MIB, SFW_SANDBOX_TMP_MIB, ...",
        "Each limit has a variable named after its flag. The flag wins.",
    ),
    ("SFW_SANDBOX_PROFILE", "The same as --profile."),
    ("SFW_SANDBOX_WARM", "1 is the same as run --warm."),
    ("SFW_SANDBOX_TOKEN", "The token that clients of serve must send."),
    ("SFW_SANDBOX_RUNSC", "The runsc to use."),
    ("SFW_SANDBOX_STATE_DIR", "Where records are kept, instead of $XDG_STATE_HOME/sfw-sandbox."),
    ("SFW_SANDBOX_RELEASE_URL", "A mirror of gVisor's releases, for setup."),
    ("SFW_TYPE_CACHE", "rw:DIR or ro:DIR: a cache directory to mount and to name inside."),
    ("SFW_SANDBOX_ID", "Set inside, unique to the sandbox."),
]
EXIT_STATUS = [
    ("124", "The timeout was reached."),
    ("125", "sfw-sandbox itself failed, or was used wrongly."),
    ("126, 127", "The command cannot be executed, or was not found."),
    ("128+N", "The command was ended by signal N."),
    ("137, 152, 153", "The limit on memory, CPU time or output was reached."),
    ("any other", "The command's own code. It can use those above too; --report tells them apart."),
]
EXAMPLES = {
    "": [
        ("setup", "Install gVisor, once."),
        ("run -- make test", "Run a command with the project read-only, and no network."),
        ("run --cow -- make", "Let it write, for diff to show and apply to keep."),
    ],
    "commit": [("commit box prepared", "Save the root of the sandbox box, for --image prepared.")],
    "run": [
        ("run -- pytest", "Run a test suite on the read-only project."),
        ("run --rw build -m 512 -t 90s -- make", "Build, with one writable directory and limits."),
        ("run --cow --allow-net example.com -- npm ci", "Install from one registry, for review."),
        ("run --trace -- ./install.sh", "See what a script tries, and which flag it needs."),
        ("run --image python:3.13 --cow -- pytest", "Use an image's system, with real root."),
        ("run -d --id nightly -t 2h -- make test", "Run in the background."),
    ],
    "shell": [
        ("shell --allow-net example.com", "Work in this project's sandbox, with one host allowed."),
        ("shell -- make test", "Run one command in it, from another terminal."),
        ("shell --stop", "End it, and keep its work."),
    ],
    "diff": [
        ("diff --summary", "See first what the last --cow run here left that could run later."),
        ("diff --only src >work.patch", "Save a part as a patch."),
    ],
    "apply": [
        ("apply", "Write the changes of the last --cow run here."),
        ("apply --only 'src/*'", "Keep only the changes under src."),
    ],
    "setup": [
        ("setup", "Install runsc, unless a supported one is present."),
        ("setup --source upstream --force", "Take gVisor's latest release."),
    ],
    "doctor": [("doctor --json", "Check this machine from a script.")],
    "profile": [
        ("profile save npm --cow --cache --allow-net example.com", "For run --profile npm."),
        ("profile show npm", "Print those options."),
    ],
    "cache": [("cache rm --older-than 720h", "Remove the caches unused for 30 days.")],
    "image": [
        ("image pull python:3.13", "Fetch an image, for run --image python:3.13."),
        ("image import app.tar app", "Store what docker save wrote, under the name app."),
        ("image export app app.tar", "Write it as an archive for skopeo or docker load."),
    ],
    "mcp": [
        ("mcp -m 2g --allow-net example.com", "As the command of an agent host's MCP server."),
        ("mcp --dry-run", "See what the agent would reach."),
    ],
    "code": [
        ("code add.py --args '{\"a\": 1}' --json", "Call main(a=1), and print the result."),
        ("code --cpu-time 1 solution.cpp <input", "Compile and run, with a limit on the run."),
    ],
    "batch": [
        ("batch -j 4 jobs.jsonl >results.jsonl", "Run four jobs at a time."),
        ("batch --preload pandas jobs.jsonl", "Import pandas before each job arrives."),
    ],
    "serve": [
        ("serve -t 10s -m 256", "Answer jobs, with these limits as ceilings."),
        ("serve --listen unix:/tmp/jobs.sock", "Serve this user alone, with no token."),
    ],
    "create": [("create --id dev -t 8h --cow", "Boot a sandbox for a working day.")],
    "exec": [
        ("exec dev -t 30s -- make test", "Run one command in the sandbox dev."),
        ("exec -d --id web dev -- npm start", "Leave a server running there."),
    ],
    "cp": [
        ("cp input.csv dev:/tmp/", "Put a file into the sandbox dev."),
        ("cp dev:/tmp/out ./results", "Fetch a directory."),
    ],
    "allow": [
        ("allow dev example.com", "Let the sandbox dev reach one more host."),
        ("allow --remove dev example.com", "Take it away again."),
    ],
    "ps": [("ps --json", "List everything, for a script.")],
    "status": [("status --json nightly", "Get the verdict and the byte counts.")],
    "logs": [
        ("logs -f nightly", "Follow the output until the run ends."),
        ("logs --offset 4096 --max-bytes 64k nightly", "Read on from where you stopped."),
    ],
    "wait": [("wait --timeout 1m nightly", "Wait for at most a minute.")],
    "kill": [("kill -s INT nightly", "Interrupt every process of the run.")],
    "rm": [("rm --force dev", "Destroy a live sandbox.")],
    "prune": [("prune --older-than 24h", "Remove what ended over a day ago.")],
}


def roff(text: str) -> str:
    text = " ".join(text.split()).replace("\\", r"\e").replace("-", r"\-")
    return r"\&" + text if text.startswith((".", "'")) else text


def section(title: str, rows: list[tuple[str, str]]) -> list[str]:
    items = [f".TP\n\\fB{roff(term)}\\fR\n{roff(meaning)}" for term, meaning in rows]
    return [f".SH {title}", *items] if rows else []


def describe(command: click.Command, title: str) -> tuple[str, list[str], dict[str, Rows]]:
    """The usage line, the paragraphs, and the options in their groups."""
    context = click.Context(command, info_name=title, help_option_names=[])
    usage = " ".join([title, *command.collect_usage_pieces(context)])
    return usage, inspect.cleandoc(command.help or "").split("\n\n"), groups(command, context)


def flat(options: dict[str, Rows]) -> Rows:
    return [row for rows in options.values() for row in rows]


def subcommands(command: click.Command) -> dict[str, click.Command]:
    is_verb = command is not group and isinstance(command, click.Group)
    return command.commands if is_verb else {}


def man_page(command: click.Command, verb: str, verbs: dict[str, click.Command]) -> str:
    title = f"{NAME} {verb}".strip()
    usage, paragraphs, options = describe(command, title)
    page = title.replace(" ", "-")
    examples = EXAMPLES[verb]
    related = [NAME] if verb else [f"{NAME}-{name}" for name in verbs]
    parts = [line for heading, rows in options.items() for line in section(heading.upper(), rows)]
    if not verb:
        for heading, names in GROUPS.items():
            parts += section(
                heading.upper(), [(n, verbs[n].get_short_help_str(100)) for n in names]
            )
    for name, part in subcommands(command).items():
        its_usage, its_paragraphs, its_options = describe(part, f"{title} {name}")
        parts += section(name.upper(), [(its_usage, " ".join(its_paragraphs)), *flat(its_options)])
    lines = [
        f'.TH "{page.upper()}" 1 "" "{NAME} {__version__}" "User Commands"',
        *(".SH NAME", f"{roff(page)} \\- {roff(paragraphs[0])}", ".SH SYNOPSIS", roff(usage)),
        *(".SH DESCRIPTION", "\n.PP\n".join(map(roff, paragraphs))),
        *parts,
        *section("ENVIRONMENT", ENVIRONMENT),
        *section("EXIT STATUS", EXIT_STATUS if verb in ("", "run", "exec", "wait", "code") else []),
        *section("EXAMPLES", [(f"{NAME} {words}", meaning) for words, meaning in examples]),
        *(".SH SEE ALSO", ",\n".join(f"\\fB{roff(name)}\\fR(1)" for name in related)),
    ]
    return "\n".join(lines) + "\n"


def table(rows: Rows) -> list[str]:
    cells = [(f"`{names}`", " ".join(meaning.split())) for names, meaning in rows]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in cells]
    return ["", "| Option | Meaning |", "|---|---|", *lines] if rows else []


def shared_options(verbs: list[dict[str, Rows]]) -> dict[str, Rows]:
    """In their groups, the options that several verbs have, each in its commonest meaning."""
    commonest: dict[str, tuple[str, str]] = {}
    for row, count in Counter(row for options in verbs for row in flat(options)).most_common():
        if count > 1:
            commonest.setdefault(row[0], row)
    shared: dict[str, Rows] = {}
    for options in verbs:
        for heading, rows in options.items():
            known = shared.setdefault(heading, [])
            known += [row for row in rows if row in commonest.values() and row not in known]
    return shared


def link_to_shared(rows: Rows) -> list[str]:
    names = ", ".join(f"`{re.search('--[a-z-]+', names)[0]}`" for names, _ in rows)
    text = f"[Shared options](#shared-options): {names}."
    return ["", textwrap.fill(text, 100, break_on_hyphens=False)] if rows else []


def reference(verbs: dict[str, click.Command]) -> str:
    """An option that means the same on several of the larger verbs is explained once."""
    listed = {}
    for verb, command in verbs.items():
        listed[verb] = command
        listed |= {f"{verb} {name}": part for name, part in subcommands(command).items()}
    described = {verb: describe(command, f"{NAME} {verb}") for verb, command in listed.items()}
    larger = {verb: options for verb, (_, _, options) in described.items() if len(options) > 1}
    shared = shared_options(list(larger.values()))
    lines = ["# Commands", "", "Generated from the CLI by `scripts/generate.py`."]
    for verb, (usage, paragraphs, options) in described.items():
        elsewhere = flat(shared) if verb in larger else []
        lines += ["", f"## {verb}", "", f"    {usage}", "", "\n\n".join(paragraphs)]
        lines += table([row for row in flat(options) if row not in elsewhere])
        lines += link_to_shared([row for row in flat(options) if row in elsewhere])
    lines += ["", "## Shared options"]
    for heading, rows in shared.items():
        lines += ["", f"### {heading}", *table(rows)]
    return "\n".join(lines) + "\n"


def generated() -> dict[Path, str]:
    verbs = {verb: group.get_command(click.Context(group), verb) for verb in VERBS}
    files = {ROOT / f"man/{NAME}.1": man_page(group, "", verbs)}
    for verb, command in verbs.items():
        files[ROOT / f"man/{NAME}-{verb}.1"] = man_page(command, verb, verbs)
    for shell, name in COMPLETIONS.items():
        completion = get_completion_class(shell)(group, {}, NAME, "_SFW_SANDBOX_COMPLETE")
        files[ROOT / "completions" / name] = completion.source()
    files[ROOT / "docs/commands.md"] = reference(verbs)
    return files


def main() -> int:
    files = generated()
    stale = [path for path, text in files.items() if not path.exists() or path.read_text() != text]
    stale += [path for path in (ROOT / "man").iterdir() if path not in files]
    for path in stale:
        if "--check" in sys.argv:
            print(f"{path.relative_to(ROOT)} is out of date; run scripts/generate.py")
        elif path in files:
            path.write_text(files[path])
        else:
            path.unlink()
    return int("--check" in sys.argv and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
