import hashlib
import io
import os
import tarfile

import pytest
from harness import assert_refused
from servers import Files, serving

from sfw_sandbox import SandboxError
from sfw_sandbox._runsc.install import Request
from sfw_sandbox._runsc.plan import Runsc


def without_runsc(cli):
    """A user with no runsc, for whom no download can leave this machine by mistake."""
    cli.real_runsc = cli.env.pop("SFW_SANDBOX_RUNSC")
    cli.env["SFW_SANDBOX_RELEASE_URL"] = "file:///nonexistent"
    cli.store = cli.home / ".local/share/sfw-sandbox/runtime"
    return cli


@pytest.fixture
def bare(sfw):
    return without_runsc(sfw)


@pytest.fixture
def alone(own_sfw):
    """The same, where the user makes no difference."""
    return without_runsc(own_sfw)


def publish(cli, version="release-20260817.0", checksum=None, under="20260817", boots=True):
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo runsc version {version} && exit\n'
    script += f'exec {cli.real_runsc} "$@"' if boots else "echo it is broken >&2; exit 1"
    members = {"runsc": script, "gvisor-bin/helper": "x"}
    members["gvisor-bin/../../escaped"] = "x"
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:bz2") as tar:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    for name, data in (("gvisor.tar.bz2", archive.getvalue()), ("runsc", script.encode())):
        path = cli.write(cli.base / "site" / under / os.uname().machine / name, data)
        cli.write(f"{path}.sha512", f"{checksum or hashlib.sha512(data).hexdigest()}  {name}\n")


def from_upstream(cli, *flags, handler=Files):
    with serving(cli.base / "site", handler) as server:
        done = cli(
            "setup", "--source=upstream", *flags, env={"SFW_SANDBOX_RELEASE_URL": server.url}
        )
    cli.asked = [request.path for request in server.requests]
    return done


def test_setup_through_apt_gives_a_working_runsc_and_is_safe_to_repeat(bare):
    first = bare.json("setup", "--json", "--force", "--source=apt")
    assert first["installed"]
    assert first["path"].startswith(str(bare.store))
    assert bare.json("setup", "--json") == first | {"installed": False}
    assert bare("run", "echo", "hello").stdout == "hello\n"


def test_the_tarball_is_unpacked_with_its_helpers(bare):
    publish(bare)
    publish(bare, "release-20270104.0", under="latest")
    assert "20260817" in from_upstream(bare, "--force").stdout
    assert (bare.store / "current/gvisor-bin/helper").exists()
    assert list(bare.base.rglob("escaped")) == []
    assert bare("run", "echo", "hello").stdout == "hello\n"


def test_a_bad_download_changes_nothing(alone):
    publish(alone)
    from_upstream(alone)
    before = sorted(alone.store.iterdir())
    for release, words in [
        ({"checksum": "0" * 128}, "SHA-512"),
        ({"version": "release-20230101.0"}, "too old"),
        ({"version": "release-20270104.0"}, "is not 20260817"),
        ({"boots": False}, "it is broken"),
    ]:
        publish(alone, **release)
        assert_refused(from_upstream(alone, "--force"), words)
        assert sorted(alone.store.iterdir()) == before
    assert "Keeping" in from_upstream(alone).stdout
    (alone.store / "current/runsc").write_text("#!/bin/sh\necho runsc version release-20260817.0")
    assert_refused(from_upstream(alone), "did not boot", "setup --force")


def test_a_release_can_be_chosen(alone):
    publish(alone, "release-20270104.0", under="")  # A mirror of one release.
    publish(alone, "release-20240729.0", under="20240729")
    assert "untested" in from_upstream(alone, "--release=latest").stdout
    report = alone.json("doctor", "--json")
    assert (report["ok"], report["runsc"]["tested"]) == (True, False)
    assert "untested" in report["checks"][1]["detail"]
    assert "untested" not in from_upstream(alone, "--release=20240729").stdout
    assert alone.asked[-1] == f"/20240729/{os.uname().machine}/runsc"
    assert "Keeping" in from_upstream(alone, "--release=20240729").stdout
    for flags in (["--release=../x"], ["--release=20230101"], ["--release=latest", "--source=apt"]):
        assert_refused(alone("setup", *flags), "release")


def test_an_untested_package_is_taken_only_when_asked_for():
    newer = Runsc("/r", "0.0~20270104.0")
    Request("apt", None).check("apt", newer)
    with pytest.raises(SandboxError, match="untested"):
        Request("auto", None).check("apt", newer)


def test_only_a_passing_failure_is_retried(alone):
    class Flaky(Files):
        def do_GET(self):
            if not self.server.requests:
                self.send_error(503)
            else:
                super().do_GET()

        def copyfile(self, source, target):
            cut = sum(r.path.endswith(".bz2") for r in self.server.requests) == 1
            target.write(source.read(9 if cut and self.path.endswith(".bz2") else -1))

    alone.folder(alone.base / "site")
    assert_refused(from_upstream(alone), "cannot download", "/20260817/")
    assert len(set(alone.asked)) == 2
    publish(alone)
    assert "Installed" in from_upstream(alone, handler=Flaky).stdout


def test_where_nothing_can_boot_only_a_first_build_is_installed(alone):
    def without_namespaces():
        # The limit is set in a namespace of the test's own, and binds nothing else.
        script = "echo 0 >/proc/sys/user/max_user_namespaces; sfw-sandbox setup --force"
        env = {"SFW_SANDBOX_RELEASE_URL": (alone.base / "site").as_uri()}
        return alone.bash(f"unshare -Ur sh -c '{script} --release=20260817'", env=env)

    publish(alone)
    assert_refused(without_namespaces(), "is installed", "sysctl -w")
    first = (alone.store / "current").resolve()
    assert_refused(without_namespaces(), "was kept", "sysctl -w")
    assert (alone.store / "current").resolve() == first
    assert "Keeping" in alone("setup").stdout
