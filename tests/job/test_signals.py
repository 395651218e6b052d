import contextlib
import json
import os
import random
import signal
import time

import psutil
import pytest
from harness import eventually, role

# Names each signal that it gets. The second one given is the test's word that no more will come.
LISTEN = """
import signal, sys
awaited, last = (signal.Signals[name] for name in sys.argv[1:])
signal.pthread_sigmask(signal.SIG_BLOCK, {awaited, last})
print(flush=True)
while signal.sigwait({awaited, last}) == awaited or signal.sigtimedwait({awaited}, 0):
    print(awaited.name, flush=True)
"""


@pytest.mark.parametrize("name", ["HUP", "INT", "QUIT", "TERM", "USR1", "USR2"])
def test_a_signal_reaches_the_command_once(sfw, name):
    number = signal.Signals["SIG" + name]
    last = signal.SIGUSR1 if number == signal.SIGUSR2 else signal.SIGUSR2
    args = ["run", "python3", "-c", LISTEN, number.name, last.name]
    with sfw.start(*args, start_new_session=True, bufsize=0) as run:
        run.stdout.readline()
        os.killpg(run.pid, number)
        assert run.stdout.readline().decode() == f"{number.name}\n"
        run.send_signal(last)
        assert run.communicate() == (b"", b"")
    assert run.returncode == 0


def test_an_unhandled_signal_is_the_verdict(sfw):
    with sfw.start("run", "--report=r", "sh", "-c", "echo; exec sleep 600") as run:
        run.stdout.readline()
        run.terminate()
        assert run.communicate() == (b"", b"")
    report = json.loads((sfw.project / "r").read_text())
    assert (run.returncode, report["status"], report["signal"]) == (143, "signaled", 15)


@pytest.mark.without_unshare
def test_a_signal_during_boot_means_that_the_command_never_starts(sfw):
    slow = sfw.write(
        sfw.base / "slow-runsc",
        f'#!/bin/sh\ncase "$*" in *" run "*) touch {sfw.base}/booting\n'
        f"until [ -e {sfw.base}/go ]; do sleep 0.02; done;; esac\n"
        f'exec {sfw.env["SFW_SANDBOX_RUNSC"]} "$@"\n',
        0o755,
    )
    args, env = ["run", "--rw=.", "--report=r", "touch", "ran"], {"SFW_SANDBOX_RUNSC": str(slow)}
    with sfw.start(*args, env=env) as run:
        eventually((sfw.base / "booting").exists)
        run.terminate()
        (sfw.base / "go").touch()
    assert run.returncode == 143
    assert json.loads((sfw.project / "r").read_text())["status"] == "signaled"
    assert not (sfw.project / "ran").exists()
    assert sfw(*args, env=env).returncode == 0
    assert (sfw.project / "ran").exists()


@pytest.mark.without_unshare
def test_nothing_survives_a_killed_launcher_and_a_later_run_clears_up(sfw):
    delays = random.Random(2)
    for _ in range(12):
        with sfw.start("run", "sleep", "600") as run:
            time.sleep(delays.uniform(0, 0.4))  # Waits for nothing: any moment must do.
            run.kill()
        eventually(lambda: not sfw.processes())
    assert sfw("run", "true").returncode == 0
    assert list((sfw.state / "live").iterdir()) == []


def assert_a_frozen_sandbox_dies_with(owner, sfw):
    """A frozen worker cannot notice that its owner has gone, so only the kernel can end it."""

    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    family = owner.children(recursive=True)
    sentry = role(sfw.processes(), "boot")
    assert sentry in family
    try:
        sentry.suspend()
        # The watcher of masks takes an early stop for its own, and undoes it.
        eventually(lambda: sentry.suspend() or sentry.status() == psutil.STATUS_STOPPED)
        assert not gone(sentry)
        owner.kill()
        eventually(lambda: all(map(gone, family)))
    finally:
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.mark.without_unshare
def test_a_frozen_sandbox_dies_with_its_launcher(sfw):
    with sfw.start("run", "sh", "-c", "echo; sleep 600") as run:
        run.stdout.readline()
        assert_a_frozen_sandbox_dies_with(psutil.Process(run.pid), sfw)


def test_a_frozen_sandbox_dies_with_its_supervisor(sfw):
    assert sfw("run", "-d", "--id=a", "sleep", "600").returncode == 0
    ours = sfw.processes()
    (supervisor,) = (process for process in ours if process.parent() not in ours)
    assert_a_frozen_sandbox_dies_with(supervisor, sfw)
    assert sfw.json("status", "--json", "a")["status"] == "lost"


@pytest.mark.parametrize("victim", ["boot", "gofer"])
@pytest.mark.without_unshare
def test_a_dead_sandbox_is_an_error_not_an_exit_code(sfw, victim):
    with sfw.start("run", "sh", "-c", "echo; sleep 600") as run:
        run.stdout.readline()
        role(sfw.processes(), victim).kill()
        assert b"sandbox died" in run.stderr.read()
    assert run.returncode == 125
