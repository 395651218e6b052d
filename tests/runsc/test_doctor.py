import pytest
from harness import assert_refused

import sfw_sandbox
from sfw_sandbox._job.sources import prepare
from sfw_sandbox._runsc import boot, diagnosis, meter
from sfw_sandbox._runsc.command import RunscCommand
from sfw_sandbox._runsc.plan import Runsc

pytestmark = pytest.mark.fresh_state

DENIED = "re-executing self: fork/exec /proc/self/exe: operation not permitted"
PANIC = """\
for word; do case $word in --log=*) log=${word#--log=};; esac; done
echo '{"msg":"running container: cannot read client sync file: EOF"}' >>$log
echo '{"msg":"the real cause"}' >>$log
printf 'goroutine 1 [running]:\\nmain.main()\\n\\t/src/main.go:1\\n' >&2
exit 128
"""


def fake_runsc(path, script, version="release-20260817.0", flags_from="true"):
    path.write_text(
        f"#!/bin/sh\ncase $1 in --version) echo runsc version {version}; exit;;\n"
        f"flags) exec {flags_from} flags;; esac\n{script}"
    )
    path.chmod(0o755)
    return {"SFW_SANDBOX_RUNSC": str(path)}


def assert_both_say(sfw, env, *words):
    report = sfw.json("doctor", "--json", env=env)
    failed = next(check for check in report["checks"] if not check["ok"])
    done = sfw("run", "echo", "ran", env=env)
    assert_refused(done, *words)
    assert done.stderr == f"sfw-sandbox: {failed['detail']}; {failed['fix']}\n"
    assert not report["ok"]
    assert sfw("doctor", env=env).returncode == 1
    return done.stderr


@pytest.mark.as_root
def test_a_healthy_machine(sfw):
    report = sfw.json("doctor", "--json")
    assert report["ok"]
    assert report["runsc"]["path"] == sfw.env["SFW_SANDBOX_RUNSC"]
    assert [set(check) for check in report["checks"]] == [{"name", "ok", "detail", "fix"}] * 3


def test_no_runsc(sfw):
    assert_both_say(sfw, {"SFW_SANDBOX_RUNSC": "", "PATH": "/nonexistent"}, "sfw-sandbox setup")
    assert_both_say(sfw, {"SFW_SANDBOX_RUNSC": "/nonexistent"}, "SFW_SANDBOX_RUNSC")
    assert_both_say(sfw, {"SFW_SANDBOX_RUNSC": "/usr/bin/true"}, "not gVisor")


def test_debian_12s_own_runsc_is_too_old(own_sfw):
    env = fake_runsc(own_sfw.base / "runsc", "", "0.0~20221219.0")
    assert_both_say(own_sfw, env, "too old", "sfw-sandbox setup")


@pytest.mark.parametrize("version", ["release-20231204.0", "0.0.0", "3c5eee17dc45"])
def test_other_builds_run_if_they_pass_the_probe(own_sfw, runsc, version):
    env = fake_runsc(own_sfw.base / "runsc", f'exec {runsc} "$@"', version, runsc)
    assert own_sfw("run", "echo", "ran", env=env).stdout == "ran\n"


def test_the_logged_cause_is_shown_without_a_stack_trace(own_sfw):
    said = assert_both_say(own_sfw, fake_runsc(own_sfw.base / "runsc", PANIC), "the real cause")
    assert "goroutine" not in said


@pytest.mark.as_root
def test_user_namespaces_really_forbidden(sfw):
    # The limit is set in a namespace of the test's own, and binds nothing else.
    script = "echo 0 >/proc/sys/user/max_user_namespaces; sfw-sandbox run echo ran"
    assert_refused(
        sfw.bash(f"unshare -Ur sh -c '{script}'"), "user.max_user_namespaces", "sysctl -w"
    )


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1", "AppArmor"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0", "unprivileged_userns_clone=1"),
        ("proc/self/status", "Seccomp:\t2", "container with `--security-opt seccomp=unconfined"),
    ],
)
def test_each_obstacle_has_its_fix(tmp_path, file, text, words):
    assert words not in str(diagnosis.explain(DENIED, "/runsc", str(tmp_path)))
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(text + "\n")
    assert words in str(diagnosis.explain(DENIED, "/runsc", str(tmp_path)))


@pytest.mark.as_root
def test_an_unusable_state_folder(sfw):
    blocked = sfw.write("file")
    assert_both_say(sfw, {"SFW_SANDBOX_STATE_DIR": f"{blocked}/state"}, "SFW_SANDBOX_STATE_DIR")
    assert_both_say(sfw, {"SFW_SANDBOX_STATE_DIR": "/tmp"}, "SFW_SANDBOX_STATE_DIR")


def test_boot_is_bounded(project, tmp_path, monkeypatch):
    fake_runsc(tmp_path / "runsc", "exec sleep 600")
    monkeypatch.setenv("SFW_SANDBOX_RUNSC", str(tmp_path / "runsc"))
    monkeypatch.setattr(boot, "BOOT_SECONDS", 0.3)
    with pytest.raises(sfw_sandbox.SandboxError, match="did not boot within"):
        sfw_sandbox.run(["true"])


def test_a_limit_that_cannot_be_measured_refuses_to_run(project, monkeypatch):
    monkeypatch.setattr(meter, "open_memory_files", lambda *arguments: [])
    with pytest.raises(sfw_sandbox.SandboxError, match="cannot measure memory"):
        sfw_sandbox.run(["true"])
    unlimited = sfw_sandbox.Config(limits=sfw_sandbox.Limits(total_memory_mib=None))
    assert sfw_sandbox.run(["true"], unlimited).ok


def test_newer_builds_get_a_gofer_namespace_of_their_own_and_no_short_cuts(project):
    def words(version, *flags):
        return RunscCommand(prepare(None).boot.replace(runsc=Runsc("/r", version, flags))).words(
            "/f", "id"
        )

    newer = words("release-20260824.0", "gofer-network-namespace")
    assert (newer[0], "--gofer-network-namespace=new" in newer) == ("/r", True)
    assert "--gofer-network-namespace=new" not in words("0.0~20240729.0")
