"""Moving a file above a writable mount does not destroy it, wherever the project lies."""

import tempfile
from pathlib import Path

from harness import tree


def test_the_directories_above_a_writable_mount_take_no_file(sfw):
    data = sfw.write("data", "precious")
    script = "mv data ../bak || mv data ../../bak || echo refused; echo a >/tmp/a && mv data moved"
    assert sfw.sh(script, "--rw=.").stdout == "refused\n"
    assert data.with_name("moved").read_text() == "precious"
    assert sfw.sh("mv moved ../bak", "--cow").returncode == 1


def test_what_is_moved_beside_a_project_in_tmp_comes_back(own_sfw):
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        for path in ("data", "directory/a", "copied", "removed"):
            own_sfw.write(Path(name, path), path)
        script = "mv data ../data.bak; mv directory ..; cp -p copied ..; rm removed; touch ../new"
        done = own_sfw.sh(script, "--rw=.", cwd=name)
        assert done.returncode == 0 and "back in it, as data.bak, directory" in done.stderr
        found = {path: content for path, (_, content) in tree(name).items() if content}
        assert found == {"data.bak": b"data", "directory/a": b"directory/a", "copied": b"copied"}
