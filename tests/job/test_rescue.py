"""Moving a file above a writable mount does not destroy it, wherever the project lies."""

import tempfile
from pathlib import Path

import pytest
from harness import tree


def test_the_directories_above_a_writable_mount_take_no_file(sfw):
    sfw.project = sfw.folder(sfw.home / "work/deep/project")
    data = sfw.write("data", "precious")
    script = "mv data ../bak || mv data ../../bak || echo refused; echo a >/tmp/a && mv data moved"
    assert sfw.sh(script, "--rw=.").stdout == "refused\n"
    assert data.with_name("moved").read_text() == "precious"
    assert sfw.sh("mv moved ../bak", "--cow").returncode == 1
    assert "back in it, as far" in sfw.sh("mv moved ../../../far", "--rw=.").stderr


def test_what_is_moved_beside_a_project_in_tmp_comes_back(own_sfw):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        for path in ("data", "directory/a", "copied", "removed"):
            own_sfw.write(Path(name, path), path)
        script = "mv data ../data.bak; mv directory ..; cp -p copied ..; rm removed; touch ../new"
        done = own_sfw.sh(script, "--rw=.", cwd=name)
        assert done.returncode == 0 and "back in it, as data.bak, directory" in done.stderr
        found = {path: content for path, (_, content) in tree(name).items() if content}
        assert found == {"data.bak": b"data", "directory/a": b"directory/a", "copied": b"copied"}


@pytest.mark.parametrize("flags", [["--rw=."], ["--cow"], ["--cow", "--cache"]])
def test_what_is_moved_up_into_the_home_comes_back(sfw, flags):
    for path in ("data", "directory/a/b/c/d/e/f", "edited", "removed"):
        sfw.write(path, path[:11])
    script = "mv data ../data.bak; mv directory ../.old; echo 2 >>edited; mv edited ..; rm removed"
    done = sfw.sh(script + "; echo 1 >../other", *flags)
    assert "back in it, as .old, data.bak, edited" in done.stderr
    assert "--rw=." in flags or sfw("apply").returncode == 0
    found = {path: content for path, (_, content) in tree(sfw.project).items() if content}
    assert found == {
        "data.bak": b"data",
        ".old/a/b/c/d/e/f": b"directory/a",
        "edited": b"edited2\n",
    }


def test_apply_deletes_nothing_that_a_live_sandbox_has_only_moved_up(own_sfw):
    kept, removed = own_sfw.write("data/a", "precious"), own_sfw.write("removed", "x")
    own_sfw("shell", "--", "sh", "-c", "mv data ../bak; rm removed")
    assert "left out data/a: it was moved out of the project" in own_sfw("apply").stderr
    assert kept.exists() and not removed.exists()
    assert "back in it, as bak" in own_sfw("shell", "--stop").stderr
    own_sfw("apply")
    assert list(tree(own_sfw.project)) == ["bak", "bak/a"]
