import contextlib
import os

import psutil
import pytest

import sfw_sandbox as sfw


def policies():
    """Of each process of the sandboxes that this one has booted."""
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess, ProcessLookupError):
            found.append((bool("".join(process.cmdline())), os.sched_getscheduler(process.pid)))
    return found


@pytest.mark.parametrize("reuse", [1, 9])
def test_only_the_stubs_of_a_reused_sandbox_get_the_batch_policy(project, reuse):
    does_spin = "20240729" in sfw.doctor()["runsc"]["version"]
    with sfw.Pool(size=1, reuse=reuse) as pool:
        for _ in range(3):
            pool.run(["sh", "-c", "true | true"], check=True)
        pool.wait_ready()
        patient = [has_name for has_name, policy in policies() if policy == os.SCHED_BATCH]
    assert bool(patient) == (does_spin and reuse > 1)
    assert not any(patient)
