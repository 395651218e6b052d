import hashlib
import io
import os
import tarfile

import pytest
from harness import assert_refused
from servers import serving


@pytest.fixture
def bare(sfw):
    """A user with no runsc, for whom no download can leave this machine by mistake."""
    sfw.real_runsc = sfw.env.pop("SFW_SANDBOX_RUNSC")
    sfw.env["SFW_SANDBOX_RELEASE_URL"] = "file:///nonexistent"
    sfw.store = sfw.home / ".local/share/sfw-sandbox/runtime"
    return sfw


def publish(cli, version="release-20260817.0", checksum=None):
    script = f'#!/bin/sh\n[ "$1" = --version ] && echo runsc version {version} && exit\n'
    members = {"runsc": f'{script}exec {cli.real_runsc} "$@"', "gvisor-bin/helper": "x"}
    members["gvisor-bin/../../escaped"] = "x"
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:bz2") as tar:
        for name, text in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    path = cli.write(cli.base / "site" / os.uname().machine / "gvisor.tar.bz2", archive.getvalue())
    digest = checksum or hashlib.sha512(archive.getvalue()).hexdigest()
    cli.write(f"{path}.sha512", f"{digest}  gvisor.tar.bz2\n")


def from_upstream(cli, *flags):
    with serving(cli.base / "site") as server:
        return cli(
            "setup", "--source=upstream", *flags, env={"SFW_SANDBOX_RELEASE_URL": server.url}
        )


def test_setup_through_apt_gives_a_working_runsc_and_is_safe_to_repeat(bare):
    first = bare.json("setup", "--json", "--force", "--source=apt")
    assert first["installed"]
    assert first["path"].startswith(str(bare.store))
    assert bare.json("setup", "--json") == first | {"installed": False}
    assert bare("run", "echo", "hello").stdout == "hello\n"


def test_the_tarball_is_unpacked_with_its_helpers(bare):
    publish(bare)
    assert "20260817" in from_upstream(bare, "--force").stdout
    assert (bare.store / "current/gvisor-bin/helper").exists()
    assert list(bare.base.rglob("escaped")) == []
    assert bare("run", "echo", "hello").stdout == "hello\n"


@pytest.mark.parametrize(
    ("release", "words"),
    [({"checksum": "0" * 128}, "SHA-512"), ({"version": "release-20230101.0"}, "too old")],
)
def test_a_bad_download_changes_nothing(bare, release, words):
    publish(bare)
    from_upstream(bare, "--force")
    before = sorted(bare.store.iterdir())
    publish(bare, **release)
    assert_refused(from_upstream(bare, "--force"), words)
    assert sorted(bare.store.iterdir()) == before
    assert "Keeping" in from_upstream(bare).stdout


def test_a_missing_release(bare):
    bare.folder(bare.base / "site")
    assert_refused(from_upstream(bare, "--force"), "cannot download")
