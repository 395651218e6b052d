import shutil

import pytest
from harness import assert_refused, eventually, role

from sfw_sandbox._daemon import keeper
from sfw_sandbox._job.sources import prepare


def booted(sfw):
    """The id of the one sandbox that is left, once its keeper answers."""

    def is_ready():
        found = [entry for entry in sfw.json("ps", "--json") if entry["kind"] == "spare"]
        return found and all(entry["memory_mib"] for entry in found)

    eventually(is_ready)
    (folder,) = sfw.state.glob("live/*")
    return folder.name


def warm(sfw, script, *flags):
    sandbox_id, _, output = sfw.sh(
        f"echo $SFW_SANDBOX_ID; {script}", "--warm", *flags
    ).stdout.partition("\n")
    return sandbox_id, output


def test_each_run_takes_a_fresh_spare_and_leaves_another(sfw):
    sfw.write("a", "old")
    warm(sfw, "cat a; touch /tmp/used", "-eA=hunter2")
    for text in ("new", "newer"):
        spare = booted(sfw)
        sfw.write("a", text)
        assert warm(sfw, "cat a; ls /tmp/used; echo $A; touch /tmp/used", "-t9") == (
            spare,
            text + "\n",
        )
    booted(sfw)
    assert "(spare)" in sfw("ps").stdout
    assert sfw("prune").stdout.startswith("spare-")
    eventually(lambda: not sfw.processes())
    assert list(sfw.state.glob("live/*")) + list(sfw.state.glob("runs/*")) == []


def test_without_the_option_nothing_is_left(own_sfw):
    own_sfw("run", "--no-warm", "true", env={"SFW_SANDBOX_WARM": "1"})
    assert own_sfw.processes() == []
    assert_refused(own_sfw("run", "true", env={"SFW_SANDBOX_WARM": "maybe"}), "SFW_SANDBOX_WARM")
    own_sfw("run", "true", env={"SFW_SANDBOX_WARM": "1"})
    assert booted(own_sfw)


@pytest.mark.parametrize("change", ["option", "source", "mask", "new mask", "runsc"])
def test_a_stale_spare_is_never_used(own_sfw, runsc, change):
    sfw = own_sfw
    data = sfw.write("../data/a", "old").parent
    sfw.write(".env", "secret")
    wrapper = sfw.write(sfw.base / "runsc", f'#!/bin/sh\nexec {runsc} "$@"', 0o755)
    sfw.env["SFW_SANDBOX_RUNSC"] = str(wrapper)
    flags = ["--ro=../data:/data", "--hide=.env", "--hide=later"]
    warm(sfw, "true", *flags)
    spare = booted(sfw)
    if change == "option":
        flags.append("--tmp-mib=7")
    elif change == "source":
        data.rename(data.with_name("moved"))
    elif change == "mask":
        sfw.write("saved", "secret").rename(sfw.project / ".env")
    elif change == "new mask":
        sfw.write("later", "secret")
    else:
        shutil.copy(wrapper, sfw.base / "copy").rename(wrapper)
    sfw.write("../data/a", "new")
    taken, output = warm(sfw, "cat /data/a .env later", *flags)
    assert (taken != spare, output) == (True, "new")


def test_limits_hold_and_a_killed_launcher_ends_its_sandbox(own_sfw):
    sfw = own_sfw
    warm(sfw, "true", "-m64")
    spare = booted(sfw)
    report = sfw.report("--warm", "-m64", "sh", "-c", "head -c 200M /dev/zero >/tmp/a")
    assert (report["id"], report["status"]) == (spare, "memory")
    sfw("prune")
    eventually(lambda: not sfw.processes())
    warm(sfw, "true")
    spare = booted(sfw)
    with sfw.start("run", "--warm", "sh", "-c", "echo; sleep 600") as run:
        run.stdout.readline()
        sentry = role(sfw.processes(), "boot")
        assert warm(sfw, "echo cold") not in [(spare, "cold\n"), ("", "")]
        run.kill()
    eventually(lambda: not sentry.is_running())


def test_spares_are_few(own_sfw):
    def spares():
        return {entry["id"] for entry in own_sfw.json("ps", "--json")}

    seen = set()
    for size in range(1, 7):
        warm(own_sfw, "true", f"--tmp-mib={size}")
        seen.update(eventually(lambda: spares() - seen))
    assert len(seen) == 6
    eventually(lambda: len(spares()) == keeper.MAX_SPARES)


def test_an_idle_spare_expires(project, state, monkeypatch):
    monkeypatch.setattr(keeper, "IDLE_SECONDS", 0.2)
    keeper.Keeper(prepare(None).boot).run("spare-test", str(project))
    assert list(state.glob("live/*")) + list(state.glob("runs/*")) == []


def test_a_stopped_keeper_means_a_cold_boot(own_sfw):
    warm(own_sfw, "true")
    spare = booted(own_sfw)
    stopped = role(own_sfw.processes(), "-IS")
    stopped.suspend()
    taken, output = warm(own_sfw, "echo hi")
    stopped.resume()
    assert (taken != spare, output) == (True, "hi\n")


def test_runs_that_differ_only_in_their_user_keep_a_spare_each(own_sfw):
    def spares():
        return {path.name for path in own_sfw.state.glob("live/*")}

    for count, user in enumerate(("--user=5", "--user=6"), 1):
        warm(own_sfw, "true", user)
        eventually(lambda: len(spares()) == count)  # noqa: B023
    waiting = spares()
    assert {warm(own_sfw, "true", user)[0] for user in ("--user=5", "--user=6")} == waiting
