"""Describing the public surface of whichever sfw_sandbox is installed, by public means only."""

import asyncio
import dataclasses
import inspect
import json
import re
import socket
import subprocess
import sys

import sfw_sandbox
from sfw_sandbox import aio

PROTOCOLS = ("__enter__", "__exit__", "__aenter__", "__aexit__")
# The required fields of each value class that users make themselves.
SETTINGS = {"ArtifactRules": [], "Config": [], "Limits": [], "Mount": ["/data"]}
FROM_THE_HOST = ("memory_mib", "total_memory_mib", "max_open_files")
# The keys in these are data, or another project's format.
OPAQUE = ("env", "files", "links", "spec")

# Help shows neither which options repeat nor hidden ones, so click is asked for what it was given.
DESCRIBE_VERBS = """
import click, json, runpy, sys

def describe(group, *args, **settings):
    context = click.Context(group, **group.context_settings)
    commands = {name: group.get_command(context, name) for name in group.list_commands(context)}
    found = {
        name: [parameter.to_info_dict() for parameter in command.get_params(context)]
        for name, command in {"": group, **commands}.items()
    }
    print(json.dumps(found, default=str), flush=True)
    sys.exit()

click.Group.main = describe
runpy.run_module("sfw_sandbox", run_name="__main__")
"""


def signature(function):
    """The parameters as they would be written, without annotations or private ones."""
    words = []
    for name, parameter in inspect.signature(function).parameters.items():
        if name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(w[0] == "*" for w in words):
            words.append("*")
        words.append(str(parameter.replace(annotation=parameter.empty)))
        if parameter.kind is parameter.POSITIONAL_ONLY:
            words.append("/")
    return "async " * inspect.iscoroutinefunction(function) + f"({', '.join(words)})"


def members(thing):
    found = {}
    for name in dir(thing):
        inherited = isinstance(thing, Exception) and hasattr(OSError, name)
        if name in PROTOCOLS:
            found[name] = "present"
        elif not name.startswith("_") and not inherited:
            member = getattr(thing, name)
            found[name] = signature(member) if callable(member) else "attribute"
            if isinstance(inspect.getattr_static(thing, name), (classmethod, staticmethod)):
                found[name] = "class " + found[name]
    return found


def python_api():
    """Needs the surroundings of the `project` fixture: attributes are read from live objects."""
    found = {"names": [], "calls": {}, "members": {}, "fields": {}, "defaults": {}, "bases": {}}
    for prefix, module in (("", sfw_sandbox), ("aio.", aio)):
        for name in module.__all__:
            thing = getattr(module, name)
            found["names"].append(prefix + name)
            if dataclasses.is_dataclass(thing):
                found["fields"][name] = [field.name for field in dataclasses.fields(thing)]
            elif inspect.isclass(thing) and issubclass(thing, Exception):
                bases = [base.__name__ for base in thing.__mro__[1:-2]]
                found["bases"][name] = bases
                if inspect.isfunction(thing.__init__):
                    found["calls"][name] = signature(thing)
            else:
                found["calls"][prefix + name] = signature(thing)
    for name, required in SETTINGS.items():
        value = getattr(sfw_sandbox, name)(*required)
        found["members"][name] = members(value)
        found["defaults"][name] = {
            field: repr(getattr(value, field))
            for field in found["fields"][name][len(required) :]
            if field not in (*FROM_THE_HOST, "limits")
        }
    found["members"] |= _live_members() | asyncio.run(_live_aio_members())
    return found


def _live_members():
    run = sfw_sandbox.start(["touch", "new"], sfw_sandbox.Config(cow=True))
    result = run.wait()
    with sfw_sandbox.Sandbox() as box, sfw_sandbox.Pool(size=1) as pool:
        snippet = box.run_code("open('artifacts/a.csv', 'w').close()")
        things = {
            "Artifact": snippet.artifacts[0],
            "Changes": sfw_sandbox.Changes(run.id),
            "CodeResult": snippet,
            "CommandError": sfw_sandbox.CommandError(result),
            "ConflictError": sfw_sandbox.ConflictError("message"),
            "FileInfo": box.files.list("/usr")[0],
            "Pool": pool,
            "Result": result,
            "Run": run,
            "Sandbox": box,
            "Status": run.status(),
        }
        for name, thing in things.items():
            assert isinstance(thing, getattr(sfw_sandbox, name))
        things["Sandbox.files"] = box.files
        found = {name: members(thing) for name, thing in things.items()}
        return found | {"Pool.health()": dict.fromkeys(pool.health(), "key")}


async def _live_aio_members():
    run = await aio.start(["true"])
    await run.wait()
    async with aio.Sandbox() as box, aio.Pool(size=1) as pool:
        things = {"Pool": pool, "Run": run, "Sandbox": box, "Sandbox.files": box.files}
        return {f"aio.{name}": members(thing) for name, thing in things.items()}


def verbs():
    """For each verb: its arguments, and for each spelling of a flag, what is true of it."""
    argv = [sys.executable, "-c", DESCRIBE_VERBS, "--help"]
    found = {}
    for verb, parameters in json.loads(subprocess.check_output(argv)).items():
        arguments, flags = [], {}
        for parameter in parameters:
            if parameter["param_type_name"] == "argument":
                count = "many" if parameter["nargs"] == -1 else "one"
                arguments.append(count if parameter["required"] else f"optional {count}")
                continue
            facts = ["switch" if parameter["is_flag"] else "value"]
            if parameter["multiple"]:
                facts.append("repeats")
            if parameter["required"]:
                facts.append("required")
            facts += [f"choice:{choice}" for choice in parameter["type"].get("choices", ())]
            for names in (parameter["opts"], parameter["secondary_opts"]):
                short = [name for name in names if not name.startswith("--")]
                flags |= {name: " ".join(facts + short) for name in names if name not in short}
        found[verb or "(no verb)"] = {"arguments": arguments, "flags": flags}
    return found


def shape(value, path=""):
    """The type of every field, by its path. The items of a list are merged."""
    found = {}
    if isinstance(value, dict):
        found[path] = "object"
        if path not in OPAQUE:
            for name, inner in value.items():
                found |= shape(inner, f"{path}.{name}".lstrip("."))
    elif isinstance(value, list):
        found[path] = "list"
        for item in value:
            for inner, kind in shape(item, path + "[]").items():
                if found.get(inner, "null") == "null":
                    found[inner] = kind
    else:
        names = {str: "string", bool: "boolean", int: "integer", float: "number"}
        found[path] = names.get(type(value), "null")
    return found


def outputs(sfw):
    """Run every verb, and describe its exit code and the JSON that it printed or reported."""
    found = {}

    def note(label, *args, report=False, **options):
        args = args or label.split()
        path = sfw.base / "report.json"
        if report:
            path.unlink(missing_ok=True)
            args = [args[0], f"--report={path}", *args[1:]]
        done = sfw(*args, **options)
        found[label] = {"exit_code": done.returncode}
        if "--json" in args:
            lines = [json.loads(line) for line in done.stdout.splitlines()]
            found[label]["json"] = shape(lines if args[0] == "batch" else lines[0])
        if report:
            found[label]["report"] = shape(json.loads(path.read_text()))

    _machine(note)
    _verdicts(note, sfw)
    _background(note)
    _changes(note, sfw)
    _snippets(note, sfw)
    note("prune --json")
    return found


def _machine(note):
    for label in ("--version", "--help", "no-such-verb", "setup --json", "doctor --json"):
        note(label)
    note("doctor --json, failing", "doctor", "--json", env={"SFW_SANDBOX_RUNSC": "/nonexistent"})
    note("run --dry-run --json true")
    note("create --dry-run --json")
    note("run --json --no-such-flag true", report=True)


def _verdicts(note, sfw):
    binary = r"printf '\377'; printf '\377' >&2; exit 3"
    note("run --json, not UTF-8", "run", "--json", "sh", "-c", binary, report=True)
    note("run --json, with a hint", "run", "--json", "touch", "a")
    note("run, signaled", "run", "sh", "-c", "kill -TERM $$", report=True)
    note("run, memory", "run", "-m64", "sh", "-c", "head -c 300M /dev/zero >/tmp/a")
    note("run, cpu", "run", "--cpu-time=0.2", "-t60", "sh", "-c", "while :; do :; done")
    note("run -t0.1 sleep 600")
    note("run --max-output=1 echo long")
    note("run no-such-program")
    sfw.write("not-executable")
    note("run ./not-executable")
    with socket.create_server(("127.0.0.1", 0)) as server:
        allow = f"--allow-net=127.0.0.1:{server.getsockname()[1]}"
        note("run --json --allow-net", "run", "--json", allow, "true", report=True)


def _background(note):
    for label in (
        "run -d --json --id=a sleep 600",
        "status --json a",
        "wait --json --timeout=0.01 a",
        "rm --json a",
        "kill --json a",
        "wait --json a",
        "run -d --id=b echo text",
        "wait b",
        "status --json b",
        "logs --json b",
        "logs --json --follow b",
        r"run -d --id=c printf \377",
        "wait c",
        "logs --json c",
        "ps --json",
        "rm --json b",
        "status --json unknown",
    ):
        note(label)


def _changes(note, sfw):
    sfw.write("changed", "old")
    sfw.write("deleted")
    sfw.write(".git/config")
    edits = "echo new | tee changed .git/config; rm deleted; ln -s changed link; mkfifo fifo"
    note("run --json --cow", "run", "--json", "--cow", "sh", "-c", edits, report=True)
    note("diff --json")
    sfw.write("changed", "the host's")
    note("apply --json")
    note("apply --json --force")
    note("create --json --id=box --cow")
    note("exec --json box mkfifo /tmp/fifo", report=True)
    note("exec box false")
    note("cp --json changed box:.")
    note("cp --json box:/tmp out")
    note("exec box touch more")
    note("rm --json --force box")
    note("status --json box")


def _snippets(note, sfw):
    code = "def main():\n    open('artifacts/a.csv', 'w').write('1')\n    return 1\n"
    sfw.write("good.py", code)
    sfw.write("refused.py", code.replace("a.csv", "a.exe"))
    note("code --json good.py", report=True)
    note("code --json refused.py")
    for label, line in {
        "a command": json.dumps({"id": "a", "argv": ["printf", r"\377"]}),
        "a snippet": json.dumps({"id": "b", "code": code}),
        "a bad line": "{",
    }.items():
        note(f"batch --json, {label}", "batch", "--json", "-j1", input=line + "\n")


def parameters(text):
    """The parts of what `signature` gave: its prefix, and the positional and named parameters."""
    prefix, inner = re.fullmatch(r"(.*?)\((.*)\)", text, re.DOTALL).groups()
    words = re.split(r", (?=[*/]|\w+(?:=|,|$))", inner) if inner else []
    star = words.index("*") if "*" in words else len(words)
    return prefix, words[:star], words[star + 1 :]
