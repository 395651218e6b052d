"""Many runs at once, with faults. Usage: python benchmarks/soak.py [RUNS [SEED [CASE]...]]

Fails if a verdict or a file's content is wrong, work is lost, a made-up secret gets out, or a
process, descriptor, mount or directory is left.
"""

import collections
import gc
import json
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import mishaps
import psutil
from common import SFW, call, find, scratch_project
from stories import STORIES

import sfw_sandbox as sfw

AT_ONCE = 8
ENDINGS = {
    "exit": ("echo done; exit 7", {}, ("exited", 7)),
    "signal": ("kill -USR1 $$", {}, ("signaled", 138)),
    "timeout": ("setsid sleep 99 & sleep 99", {"timeout": 0.3}, ("timeout", 124)),
    "memory": ("head -c 300M /dev/zero >/tmp/a", {"total_memory_mib": 64}, ("memory", 137)),
    "output": ("yes", {"max_output": 100_000}, ("output", 153)),
}
VICTIMS = ("launcher", "supervisor", "sentry", "gofer")
SLEEPER = ["sh", "-c", "setsid sleep 99 & sleep 99"]


def ending(kind: str, number: int, chance: random.Random) -> None:
    script, limits, expected = ENDINGS[kind]
    argv, config = ["sh", "-c", script], sfw.Config(limits=sfw.Limits(**limits))
    way = chance.choice(["cli", "api", "background"])
    if way == "cli":
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in limits.items()]
        done = subprocess.run(
            [SFW, "run", "--json", *flags, "--", *argv], capture_output=True, input=b""
        )
        verdict = (json.loads(done.stdout)["status"], done.returncode)
    else:
        result = sfw.run(argv, config) if way == "api" else sfw.start(argv, config).wait(120)
        verdict = (result.status, result.exit_code)
    assert verdict == expected, (number, kind, way, verdict)


def fault(victim: str, number: int, chance: random.Random) -> None:
    """Kill one part at a random moment, which under this load is often during the boot."""
    delay = chance.uniform(0, 1.5)
    if victim == "supervisor":
        kill_supervisor(number, delay)
        return
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([SFW, "run", "--json", "-t", "20", "--", *SLEEPER], **streams) as run:
        time.sleep(delay)
        if victim == "launcher":
            run.kill()
            return
        word = "boot" if victim == "sentry" else "gofer"
        while run.poll() is None:
            with suppress(psutil.Error):
                if target := find(word, psutil.Process(run.pid).children(recursive=True)):
                    target.kill()
            time.sleep(0.05)
        verdict = (json.loads(run.stdout.read())["status"], run.returncode)
    assert verdict == ("error", 125), (number, victim, verdict)


def kill_supervisor(number: int, delay: float) -> None:
    # A state folder of its own is how this run's supervisor is told from the others.
    state = f"{os.environ['SFW_SANDBOX_STATE_DIR']}-{number}"
    env = os.environ | {"SFW_SANDBOX_STATE_DIR": state}
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(
        [SFW, "run", "-d", "--id=a", "--", *SLEEPER], env=env, **quiet
    ) as starter:
        time.sleep(delay)
        while (supervisor := find(state, list(psutil.process_iter()))) or starter.poll() is None:
            with suppress(psutil.Error, AttributeError):
                supervisor.kill()
            time.sleep(0.05)
    states = [entry["status"] for entry in json.loads(call(SFW, "ps", "--json", env=env))]
    assert states in ([], ["lost"]), (number, states)
    call(SFW, "prune", "--force", env=env)


def one(number: int, seed: int, only: tuple[str, ...]) -> str:
    chance = random.Random(seed * 1_000_003 + number)
    weights = dict.fromkeys([*ENDINGS, *VICTIMS], 6) | STORIES
    weights = {k: n for k, n in weights.items() if not only or getattr(k, "__name__", k) in only}
    (kind,) = chance.choices(list(weights), list(weights.values()))
    try:
        if isinstance(kind, str):
            (ending if kind in ENDINGS else fault)(kind, number, chance)
            return kind
        directory = Path(f"../case{number}").resolve()
        directory.mkdir()
        kind(directory, chance)
        shutil.rmtree(directory)
        return kind.__name__
    except Exception:
        print(f"Run {number} went wrong: {traceback.format_exc()}", flush=True)
        return "wrong"


def leftovers(base: Path, earlier: set[psutil.Process], runsc: str) -> list[object]:
    found: list[object] = [*base.glob("state*/live/*"), *base.glob("state*/runs/*")]
    found += [line for line in Path("/proc/mounts").read_text().splitlines() if str(base) in line]
    for process in set(psutil.process_iter()) - earlier:
        with suppress(psutil.Error):
            # gVisor's stubs have no command line, and unmap even their program.
            ours = str(base) in str(process.cmdline()) or process.name() in ("exe", runsc)
            alive = process.status() != psutil.STATUS_ZOMBIE
            if ours and alive and process.uids().real == os.getuid():
                found.append((process, process.cmdline()))
    return found


def main(runs: int = 3000, seed: int = 1, *only: str) -> None:
    # Under nohup, the jobs would inherit its deafness to a closed terminal.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda number, frame: None)
    gc.disable()  # Nothing may depend on it to let go of a descriptor.
    logging.getLogger("sfw_sandbox").disabled = True  # Notices would bury a failure.
    with scratch_project() as project:
        earlier, descriptors = set(psutil.process_iter()), psutil.Process().num_fds()
        began = time.monotonic()
        with mishaps.servers, ThreadPoolExecutor(AT_ONCE) as threads:
            kinds = collections.Counter(threads.map(lambda n: one(n, seed, only), range(runs)))
        time.sleep(2)
        sfw.prune(force=True)
        print(f"{runs} runs in {time.monotonic() - began:.0f} s: {dict(kinds)}")
        left = leftovers(project.parent, earlier, "runsc")
        assert not left, left
        assert psutil.Process().num_fds() == descriptors, os.listdir("/proc/self/fd")
        assert not kinds["wrong"]
        print("Nothing was left.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:3]), *sys.argv[3:])
