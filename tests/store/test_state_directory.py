"""Clean-up removes only what we made, and the project gains nothing by holding the state."""

import json
import os
import shutil

import pytest
from harness import assert_refused, tree

pytestmark = pytest.mark.fresh_state


@pytest.fixture
def inside(own_sfw):
    own_sfw.state = own_sfw.project / ".state"
    own_sfw.env["SFW_SANDBOX_STATE_DIR"] = str(own_sfw.state)
    return own_sfw


def test_other_files_in_the_state_directory_stay(own_sfw):
    names = ["live/site/a", "live/0123456789ab/a", "runs/.hidden/a", "runs/site/a", "tombstones/a"]
    paths = [own_sfw.write(own_sfw.state / name, "work") for name in names]
    leftover = own_sfw.write(own_sfw.state / "live/ba9876543210/config.json")
    for path in paths:
        os.utime(path, (0, 0))
    own_sfw("wait", own_sfw("run", "-d", "true").stdout.strip())
    own_sfw("prune")
    assert_refused(own_sfw("rm", "site"), "not ours")
    assert [path.read_text() for path in paths] == ["work"] * len(paths)
    assert not leftover.parent.exists()
    shutil.rmtree(own_sfw.state / "runs")


def test_clean_up_follows_no_link_and_crosses_no_mount(own_sfw):
    victim = own_sfw.write("../victim/a", "work").parent.resolve()
    root = own_sfw.folder(own_sfw.state / "live/0123456789ab/root/usr").parent
    own_sfw.write(root / "ours")
    (root / "link").symlink_to(victim)
    (own_sfw.state / "live/ba9876543210").symlink_to(victim)
    own_sfw.bash(f"unshare -Urm sh -c 'mount --bind {victim} {root}/usr && sfw-sandbox prune'")
    assert (os.listdir(root), os.listdir(victim)) == (["usr"], ["a"])


@pytest.mark.parametrize("link", ["", "live", "runs", "tombstones"])
def test_a_link_in_place_of_a_directory_is_refused(inside, link):
    victim = inside.write("../victim/0123456789ab/pid").parent.parent.resolve()
    before = tree(victim)
    path = inside.state / link
    path.parent.mkdir(exist_ok=True)
    path.symlink_to(victim)
    assert_refused(inside("run", "-d", "true"), "link", "SFW_SANDBOX_STATE_DIR")
    assert tree(victim) == before
    path.unlink()
    assert inside("run", "true").returncode == 0


def test_a_link_in_place_of_a_file_is_not_followed(inside):
    secret = inside.write("../secret", "secret").resolve()
    inside("wait", inside("run", "-d", "--id=a", "true").stdout.strip())
    for name in ("runs/a/stdout", "tombstones/b"):
        (inside.state / name).unlink(missing_ok=True)
        (inside.state / name).symlink_to(secret)
    assert "secret" not in inside("logs", "a").stdout
    inside("rm", "--force", "b")
    assert secret.read_text() == "secret"


def test_a_planted_change_set_writes_nothing_outside_the_project(inside):
    victim = inside.folder("../victim").resolve()
    inside.sh("touch a", "--cow")
    (listing,) = inside.state.glob("runs/*/changes.json")
    listing.write_text(json.dumps(json.loads(listing.read_text()) | {"directory": str(victim)}))
    assert_refused(inside("apply"), str(victim))
    assert tree(victim) == {}


@pytest.mark.parametrize("tamper", ["copied", "changed"])
def test_a_cache_entry_counts_only_as_we_wrote_it(inside, tamper):
    def entries():
        return {path: path.read_bytes() for path in (inside.state / "cache").glob("worker-*")}

    inside("run", "true")
    ((path, written),) = entries().items()
    inside("run", "true")
    assert entries() == {path: written}
    if tamper == "copied":
        shutil.copy2(path, inside.base / "copy").rename(path)
    else:
        path.write_bytes(written.replace(b"sfw_sandbox._worker.main", b"sfw_sandbox._worker.evil"))
    planted = entries()
    os.link(path, inside.base / "kept")  # So that the inode is not reused.
    assert inside("run", "echo", "hi").stdout == "hi\n"
    assert entries() != planted
