"""Driving the installed command as a user would, in folders made for one test."""

import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pexpect
import psutil

ROOT = Path(__file__).resolve().parent.parent
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


def seeds(usual):
    """`SEEDS=5` tries five times as many."""
    return range(usual * int(os.environ.get("SEEDS", "1")))


class Cli:
    def __init__(self, base, program, runsc, uid):
        self.base = base
        self.program = str(program)
        self.python = str(Path(program).with_name("python"))
        self.uid = uid
        self.home = base / "home"
        self.project = base / "home" / "project"
        self.state = base / "state"
        self.project.mkdir(parents=True)
        (base / "bin").mkdir()
        (base / "bin" / "sfw-sandbox").symlink_to(program)
        self.env = {
            "PATH": SYSTEM_PATH,
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "SFW_SANDBOX_STATE_DIR": str(self.state),
            "SFW_SANDBOX_RUNSC": str(runsc),
        }

    def write(self, path, content="", mode=None):
        """Make a file; a relative path is in the project."""
        path = self.project / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if mode:
            path.chmod(mode)
        return path

    def folder(self, path):
        path = self.project / path
        path.mkdir(parents=True, exist_ok=True)
        return path

    def _settings(self, env=None, cwd=None):
        settings = {"env": self.env | (env or {}), "cwd": cwd or self.project}
        if self.uid is not None:
            subprocess.run(
                ["chown", "-hRf", "--from=0", f"{self.uid}:{self.uid}", self.base], check=False
            )
            settings |= {"user": self.uid, "group": self.uid, "extra_groups": []}
        return settings

    def popen(self, argv, env=None, cwd=None, **options):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        return subprocess.Popen(argv, **self._settings(env, cwd), **streams | options)

    def host(self, *argv, input=None, timeout=120, **options):
        """Run any program on the host as this user. Output is text, with odd bytes kept."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
            input = os.fsencode(input)
        with self.popen(argv, **options) as process:
            try:
                streams = process.communicate(input, timeout)
            finally:
                process.kill()
        stdout, stderr = (os.fsdecode(stream or b"") for stream in streams)
        return subprocess.CompletedProcess(argv, process.returncode, stdout, stderr)

    def __call__(self, *args, **options):
        return self.host(self.program, *args, **options)

    def start(self, *args, **options):
        return self.popen([self.program, *args], **options)

    def sh(self, script, *flags, **options):
        return self("run", *flags, "--", "sh", "-c", script, **options)

    def py(self, code, *flags, **options):
        return self("run", *flags, "--", "/usr/bin/python3", "-c", code, **options)

    def bash(self, script, **options):
        """A script on the host, with `sfw-sandbox` on its PATH."""
        return self.host("bash", "-c", f'PATH="{self.base}/bin:$PATH"; {script}', **options)

    def json(self, *args, **options):
        return json.loads(self(*args, **options).stdout)

    def report(self, *args, **options):
        path = self.base / "report.json"
        done = self("run", "--report", path, *args, **options)
        report = json.loads(path.read_text())
        assert report["exit_code"] == done.returncode
        return report | {"stdout": done.stdout, "stderr": done.stderr}

    def mounts(self, *flags, **options):
        facts = self.json("run", "--dry-run", "--json", *flags, **options)
        return {mount["destination"]: mount["mode"] for mount in facts["mounts"]}

    def terminal(self):
        """An interactive bash on the host, on a terminal of its own."""
        env = {"TERM": "xterm", "PS1": "host> ", "PATH": f"{self.base}/bin:{SYSTEM_PATH}"}
        settings = self._settings(env)
        become = [f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"]
        # Unlike subprocess, pexpect passes on the signals that Python ignores.
        bash = ["env", "--default-signal", "bash", "--norc", "--noprofile"]
        argv = [*(["setpriv", *become] if self.uid else []), *bash]
        shell = pexpect.spawn(
            argv[0],
            argv[1:],
            env=settings["env"],
            cwd=settings["cwd"],
            timeout=30,
            encoding="utf-8",
        )
        shell.expect_exact("host> ")
        return shell

    def processes(self):
        return processes_of(self.state)


def processes_of(state):
    """Live processes of the sandboxes and supervisors that use this state folder."""
    found = []
    # Every test ends with this, and psutil would read more of each of gVisor's many stubs.
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error), open(f"/proc/{pid}/cmdline", "rb", 0) as file:
            words = os.fsdecode(file.read()).split("\0")[:-1]  # A zombie has none.
            if any(f"{state}/" in f"{word}/" for word in words):
                found.append(process := psutil.Process(pid))
                process.info = {"cmdline": words}
    return found


def role(processes, word):
    """The one process that has `word` among its arguments, such as "boot" or "gofer"."""
    (found,) = (process for process in processes if word in process.info["cmdline"])
    return found


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def assert_refused(done, *words):
    """The launcher failed with one line that has all of these words, and nothing ran."""
    assert done.returncode == 125, done
    assert done.stdout == ""
    assert done.stderr.startswith("sfw-sandbox: ")
    assert done.stderr.count("\n") == 1, done.stderr
    for word in words:
        assert word in done.stderr


def tree(folder):
    """Everything below a folder, in a form that can be compared."""
    found = {}
    for path in sorted(Path(folder).rglob("*")):
        name = str(path.relative_to(folder))
        if path.is_symlink():
            found[name] = ("link", os.readlink(path))
        else:
            found[name] = (path.stat().st_mode & 0o7777, path.is_file() and path.read_bytes())
    return found
