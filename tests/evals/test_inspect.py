"""Inspect's own code drives the provider."""

import json
import re
import shutil
import signal

import pytest
from frameworks import (
    GUIDE,
    PROGRAMS,
    example,
    leftovers,
    offline,
    offline_command,
    run_program,
    store_base,
)
from imaged import store_layout


def failures(sfw, config):
    outcomes = json.loads(run_program(sfw, "self_check.py", config))
    assert len(outcomes) >= 50
    return {name: reason for name, reason in outcomes.items() if reason}


def test_an_image_passes_all_of_self_check(own_sfw, debian_layout):
    store_layout(own_sfw, debian_layout, "debian")
    shutil.copy(shutil.which("busybox"), own_sfw.project / "ps")
    # Three checks expect a file's mode to stop the default user, which it never does for root.
    steps = "FROM debian\nCOPY ps /usr/bin/\nRUN useradd -m app\nUSER app\nWORKDIR /home/app\n"
    dockerfile = own_sfw.write("Dockerfile", steps)
    assert failures(own_sfw, dockerfile) == {}


def test_the_hosts_system_passes_all_that_make_no_account(own_sfw):
    failed = failures(own_sfw, "")
    assert sorted(failed) == [f"test_{act}_as_user" for act in ("exec", "read_file", "write_file")]
    assert all(reason.startswith("SandboxUserUnsupportedError") for reason in failed.values())


def test_a_model_uses_tools_and_cannot_see_a_project_even_in_the_system(own_sfw):
    moved = 'mount -t tmpfs none /usr/src && mkdir /usr/src/app && cd /usr/src/app && exec "$@"'
    program = ["python", PROGRAMS / "inspect_evals.py", "tools"]
    done = offline(own_sfw, "unshare", "--mount", "sh", "-c", moved, "sh", *program)
    assert done.returncode == 0, done.stderr


def test_the_guides_example(own_sfw):
    (code,) = re.findall(r"(?ms)^```python\n(.*?)^```", GUIDE)
    own_sfw.write("kernel.py", code)
    command, *output = example("python kernel.py")
    done = offline(own_sfw, *command.split())
    assert done.stdout.splitlines() == output, done


@pytest.mark.parametrize("group", ["environments", "endings"])
def test_evals(own_sfw, group):
    store_base(own_sfw)
    run_program(own_sfw, "inspect_evals.py", group)


def test_an_interrupt_leaves_nothing(own_sfw):
    store_base(own_sfw)
    command = offline_command(own_sfw, "python", PROGRAMS / "inspect_evals.py", "waiting")
    with own_sfw.popen(command) as process:
        try:
            assert process.stdout.readline() == b"ready\n", process.stderr.read()
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=60)
        finally:
            process.kill()
    assert leftovers(own_sfw) == []
