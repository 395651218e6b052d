"""Write a release's fixtures. They are made once, by the release itself, and never edited.

From `tests/`, with the Python of an installation of that release that has the test extra:

    python -m promises.record COMMIT
"""

import json
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Cli, eventually, role
from promises import stored

TARGET = stored.fixtures(sys.argv[-1])
PROGRAM = Path(sys.executable).with_name("sfw-sandbox")

STORED = ("runs", "tombstones", "unchanged")
RUNS = {
    "exited": [r"echo out; printf 'caf\303\251 \377\000\r\n'; printf 'err \376' >&2"],
    "failed": ["touch a; exit 3"],
    "signaled": ["echo before; kill -TERM $$"],
    "timeout": ["echo before; sleep 600", "-t0.5"],
    "memory": ["head -c 300M /dev/zero >/tmp/a", "-m64"],
    "cpu": ["while :; do :; done", "--cpu-time=0.3"],
    "output": ["yes", "--max-output=10"],
}
EDITED = {
    ".env": "600 hidden\n",
    ".git": "755/",
    ".git/config": "644 old\n",
    "becomes-directory": "644 a file\n",
    "binary": "644 \0\1\2\udcff",
    "changed": "644 one\ntwo\nthree\n",
    "deleted": "644 gone\n",
    "link": "-> changed",
    "old": "755/",
    "old/file": "644 below\n",
    "private": "755/",
    "script": "644 #!/bin/sh\n",
    "untouched": "644 same\n",
}
EDITS = r"""
sed -i s/two/2/ changed; echo new >added; printf 'no newline' >unended; : >empty
rm -r deleted old becomes-directory; mkdir -p becomes-directory new/empty
echo below >becomes-directory/file; printf '\0\3\376' >binary; printf '\0\377' >new/binary
ln -sf added link; ln -s ../changed new/link; chmod 755 script; chmod 700 private
echo odd >"$(printf 'caf\351 \303\251')"; mkfifo fifo
echo new >.git/config; rm .env; echo job >.env
"""
CUT_OFF = "mv data zdata; touch m1.img m2.img m3.img m4.img; mkdir -p " + "d/" * 210


def laid_out(value, indent=""):
    """JSON with a line for each item, except where all of them fit on one."""
    text, inner = json.dumps(value), indent + " "
    if len(text) <= 180 or not isinstance(value, (dict, list)):
        return text
    if isinstance(value, dict):
        items = [f"{json.dumps(name)}: {laid_out(item, inner)}" for name, item in value.items()]
    else:
        items = [laid_out(item, inner) for item in value]
    return f"{text[0]}\n{inner}" + f",\n{inner}".join(items) + f"\n{indent}{text[-1]}"


def save(name, value, home):
    (TARGET / name).write_text(laid_out(value).replace(str(home), stored.HOME) + "\n")


def succeed(sfw, *args, **options):
    done = sfw(*args, **options)
    assert done.returncode == 0, done
    return done.stdout


def lose(sfw):
    """Kill the one supervisor."""
    ours = sfw.processes()
    (supervisor,) = (process for process in ours if process.parent() not in ours)
    supervisor.kill()
    eventually(lambda: not sfw.processes())


def make_runs(sfw):
    for name, (script, *flags) in RUNS.items():
        sfw.sh(script, "-d", f"--id={name}", f"--report={sfw.base}/{name}.json", *flags)
        sfw("wait", name)
    sfw("run", "-d", "--id=not-found", "no-such-program")
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        allowed, denied = (f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b))
        script = f"curl -sfo /dev/null --noproxy '' -x $http_proxy http://{denied}/"
        sfw.sh(script, "-d", "--id=denied", f"--allow-net={allowed}")
        sfw("wait", "denied")
    succeed(sfw, "create", "--id=sandbox", "-t1")
    sfw("wait", "sandbox")
    eventually(lambda: not sfw.processes())
    for name in ("error", "lost"):
        succeed(sfw, "run", "-d", f"--id={name}", "sh", "-c", "echo before; sleep 600")
        eventually((sfw.state / "runs" / name / "stdout").read_bytes)
        if name == "lost":
            lose(sfw)
        else:
            role(sfw.processes(), "boot").kill()
            eventually(lambda: not sfw.processes())
    succeed(sfw, "run", "-d", "--id=removed", "true")
    succeed(sfw, "wait", "removed")
    succeed(sfw, "rm", "removed")
    succeed(sfw, "rm", "--force", "abandoned")


def make_change_sets(sfw):
    """Returns each set's id, by the name of its project."""

    def project(name, entries):
        stored.build(sfw.home / name, entries)
        return sfw.home / name

    def run(cwd, script, *flags):
        return sfw.json("run", "--json", "--cow", *flags, "sh", "-c", script, cwd=cwd)["id"]

    def create(name):
        succeed(sfw, "create", f"--id={name}", "--cow", cwd=project(name, {"a": "644 old\n"}))
        succeed(sfw, "exec", name, "sh", "-c", "echo first | tee a early")

    ids = {"edits": run(project("edits", EDITED), EDITS, "--hide=.env")}
    precious = {"data": "755/", "data/x": "644 precious\n"}
    ids["cut-off"] = run(project("cut-off", precious), CUT_OFF)

    repository = project("repository", {".git": "755/", "sub": "755/", "sub/a": "644 old\n"})
    sfw.sh("echo new >a", "-d", "--id=repository", "--cow", cwd=repository / "sub")
    succeed(sfw, "wait", "repository")

    create("applied")
    succeed(sfw, "apply", "applied")
    succeed(sfw, "exec", "applied", "sh", "-c", "echo second >a")
    succeed(sfw, "rm", "--force", "applied")

    create("conflict")
    (sfw.home / "conflict/a").write_text("the host's\n")
    succeed(sfw, "rm", "--force", "conflict")

    eventually(lambda: not sfw.processes())
    create("lost-snapshot")
    succeed(sfw, "diff", "lost-snapshot")
    succeed(sfw, "exec", "lost-snapshot", "sh", "-c", "echo second | tee a late")
    lose(sfw)

    # A stack whose first set has been applied, and whose last puts a file back.
    stack = project("stack", {"a": "644 old\n", "b": "644 old\n"})
    succeed(sfw, "apply", run(stack, "echo first >a; echo first >c"))
    run(stack, "echo second | tee b d", "--continue")
    ids["stack"] = run(stack, "echo old >b; echo third >>d; rm c", "--continue")

    passed_over = project("passed-over", {})
    run(passed_over, "touch a")
    run(passed_over, "true")

    create("accepted")
    succeed(sfw, "diff", "accepted")
    lose(sfw)
    accept = "import sfw_sandbox; sfw_sandbox.Changes('accepted').accept_snapshot()"
    assert sfw.host(sfw.python, "-c", accept).returncode == 0
    named = ("repository", "applied", "conflict", "lost-snapshot", "accepted")
    return ids | {name: name for name in named}


def make_home_files(sfw):
    succeed(sfw, "profile", "save", "all", *stored.PROFILE.split())
    assert sfw.sh("echo kept >~/file", "--cache-key=kept").returncode == 0
    for path in filter(Path.is_file, sfw.home.glob(".c*/sfw-sandbox/**/*")):
        keep(path, TARGET / "home" / path.relative_to(sfw.home), sfw.home)
    save("profile.json", stored.answer(sfw, "profile show --json all"), sfw.home)


def keep(path, copy, home):
    copy.parent.mkdir(parents=True, exist_ok=True)
    content = path.read_bytes().replace(bytes(home), stored.HOME.encode())
    is_system = sys.base_prefix == "/usr"
    copy.write_bytes(
        content if is_system else content.replace(sys.base_prefix.encode(), b"/opt/python")
    )


def save_state(sfw):
    leftovers = {}
    for path in sorted(p for part in STORED for p in sfw.state.glob(f"{part}/**/*")):
        name = str(path.relative_to(sfw.state))
        is_huge = path.stat().st_size > 1 << 20
        if path.name in ("socket", "reserve") or is_huge:
            assert not is_huge or not any(path.read_bytes())
            leftovers[name] = path.stat().st_size
        elif path.is_file():
            keep(path, TARGET / "state" / name, sfw.home)
    save("leftovers.json", leftovers, sfw.home)


def record_state(sfw):
    make_runs(sfw)
    ids = make_change_sets(sfw)
    make_home_files(sfw)
    save_state(sfw)
    projects = {name: stored.listing(sfw.home / name) for name in (*ids, "passed-over")}
    save("projects.json", projects, sfw.home)
    save("report.json", json.loads((sfw.base / "failed.json").read_text()), sfw.home)
    save("ps.json", stored.answer(sfw, "ps --json"), sfw.home)
    records = {}
    for name in sorted(os.listdir(sfw.state / "runs")):
        asked = ("status --json", "wait --json", "wait", "logs", "logs --json")
        records[name] = {command: stored.answer(sfw, f"{command} {name}") for command in asked}
    save("records.json", records, sfw.home)
    sets = {}
    for name, set_id in ids.items():
        sets[name] = {"id": set_id}
        if name in ("cut-off", "lost-snapshot"):
            continue  # These are not whole, and have a test of their own.
        sets[name]["steps"] = [
            {
                "command": command,
                "answer": stored.answer(sfw, f"{command} {set_id}"),
                "tree": stored.listing(sfw.home / name) if "apply" in command else None,
            }
            for command in ("diff", "diff --json", "apply --json")
            + ("apply --json --force",) * (name == "conflict")
        ]
    save("change-sets.json", sets, sfw.home)


def main():
    TARGET.mkdir()
    os.umask(0o022)
    runsc = json.loads(subprocess.check_output([PROGRAM, "doctor", "--json"]))["runsc"]["path"]
    with tempfile.TemporaryDirectory(prefix="sfw-") as name:
        record_state(Cli(Path(name), PROGRAM, runsc, None))


if __name__ == "__main__":
    main()
