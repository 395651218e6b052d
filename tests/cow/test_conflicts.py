"""What the host does during and after a run, and what `apply` checks before it writes."""

import json
import subprocess

import pytest
from harness import assert_refused, tree


def during(sfw, inside, outside):
    """Run a script under --cow, and another on the host once that is saved, before the run ends.

    test_moments.py has the host act before the save.
    """
    script = f"{inside}; echo; read x"
    with sfw.start("run", "--cow", "sh", "-c", script, stdin=subprocess.PIPE) as run:
        run.stdout.readline()
        assert sfw.json("diff", "--json")["changes"]
        assert sfw.bash(outside).returncode == 0
        run.communicate(b"\n")


@pytest.fixture
def files(own_sfw):
    for name in ("d/a", "d/sub/b", "top", "../other/a", "../other/sub/b"):
        own_sfw.write(name, name)
    return own_sfw


@pytest.mark.parametrize("when", ["during", "after"])
@pytest.mark.parametrize(
    ("inside", "outside", "path"),
    [
        ("echo job >d/sub/b", "mv d ../away; mv ../other d", "d/sub/b"),
        ("rm -r d", "mv d ../away; mv ../other d", "d/a"),
        ("rm -r d/sub", "mv d/sub ../away; mkdir d/sub", "d/sub"),
        ("chmod 750 d", "chmod 700 d", "d"),
        ("mkdir new", "mkdir -m 700 new", "new"),
        ("echo job >top", "rm top", "top"),
        ("echo job >d/sub/b", "rm d/sub/b", "d/sub/b"),
        ("touch d/sub/new", "rm -r d/sub", "d/sub"),
        ("rm top; mkdir top", "rm top", "top"),
        ("echo job >top", "mv ../other/a top", "top"),
    ],
)
def test_a_change_on_the_host_is_never_undone(files, when, inside, outside, path):
    during(files, inside, outside if when == "during" else "true")
    if when == "after":
        files.bash(outside)
    before = tree(files.project)
    refusal = json.loads(files("apply", "--json").stdout)
    assert (refusal["error"], path in refusal["paths"]) == ("conflict", True)
    assert tree(files.project) == before
    assert files("apply", "--force").returncode == 0


def test_a_directory_moved_into_one_that_the_run_replaced_is_kept(files):
    during(files, "rm -r d; mkdir d", "mv ../other d/")
    assert files("apply").returncode == 0
    assert sorted(tree(files.project / "d")) == ["other", "other/a", "other/sub", "other/sub/b"]


def test_other_work_in_the_same_directories_is_no_conflict(files):
    inside = "echo job | tee d/a d/sub/b d/new; mkdir -p d/n/m; touch d/n/m/x"
    during(files, inside, "touch d/mine d/sub/mine; echo host >saved; mv saved top; mkdir e")
    assert files("apply").returncode == 0
    assert (files.project / "d/sub/b").read_text() == "job\n"
    assert (files.project / "top").read_text() == "host\n"


def test_changes_survive_a_move_of_the_project(files):
    during(files, "echo job >top", "mv ../project ../moved")
    moved = files.home / "moved"
    (listed,) = files.json("ps", "--json", cwd=moved)
    assert_refused(files("apply", listed["id"], cwd=moved), "put it back")
    moved.rename(files.project)
    assert files("apply").returncode == 0
    assert (files.project / "top").read_text() == "job\n"


def test_a_read_only_directory_is_found_before_anything_is_written(sfw):
    sfw.folder("ro").chmod(0o555)
    sfw.sh("touch a z; chmod u+w ro; touch ro/b; chmod u-w ro", "--cow")
    if sfw.host("touch", "ro/probe").returncode:
        assert_refused(sfw("apply", "--force"), "ro/", "read-only")
        assert sorted(tree(sfw.project)) == ["ro"]
        (sfw.project / "ro").chmod(0o755)
    assert sfw("apply").returncode == 0
    assert {"a", "z", "ro/b"} <= tree(sfw.project).keys()


def test_a_read_only_tree_that_the_run_deleted_goes(sfw):
    sfw.write("cache/mod/a").parent.chmod(0o555)
    sfw.sh("chmod -R u+w cache; rm -r cache", "--cow")
    assert sfw("apply").returncode == 0
    assert tree(sfw.project) == {}


def test_a_mount_point_and_a_full_disk_are_found_first(own_sfw):
    script = """
        mount -t tmpfs -o size=1m tmpfs .; cd "$PWD"; mkdir m; mount -t tmpfs tmpfs m; touch m/a
        sfw-sandbox run -q --cow -- sh -c 'touch a; rm -r m'; sfw-sandbox apply; ls . m
        sfw-sandbox run -q --cow -- sh -c 'touch a; head -c 2M /dev/urandom >b'
        sfw-sandbox apply; ls
    """
    own_sfw.write("../script", script)
    done = own_sfw.bash("unshare -Urm bash ../script")
    assert done.stdout.split() == [".:", "m", "m:", "a", "m"]
    assert "m is a mount point" in done.stderr
    assert "more than the disk has free" in done.stderr


def test_a_second_apply_says_so_and_undoes_nothing(files):
    files.sh("touch new; echo job >top", "--cow")
    assert "already applied" not in files("diff").stderr + files("apply").stderr
    for verb in ("diff", "apply"):
        assert "already applied" in files(verb).stderr
    assert files.json("diff", "--json")["already_applied"]
    (files.project / "new").unlink()
    assert_refused(files("apply"), "new", "already applied")


def test_what_apply_wrote_is_no_conflict_for_a_live_sandbox(files):
    files("create", "--id=box", "--cow")
    for script in (
        "rm top; mkdir n; echo 1 >n/a; chmod 750 d",
        "echo 2 | tee top n/a n/b; chmod 700 d",
        "rm top; mkdir top",
        "touch top/a",
    ):
        files("exec", "box", "sh", "-c", script)
        assert files("apply").returncode == 0, script
    (files.project / "n/b").unlink()
    assert files.json("apply", "--json")["applied"] == []
    assert files("exec", "box", "ls", "n").stdout == "a\n"


def test_a_file_that_the_host_made_and_deleted_is_not_brought_back(files):
    files("create", "--id=box", "--cow")
    made = files.write("made", "host")
    files("exec", "box", "sh", "-c", "echo job >>made")
    files("diff")
    made.unlink()
    assert_refused(files("apply"), "made")


def test_a_file_that_was_moved_into_a_protected_path_is_kept(files):
    files.sh("mv top .env; rm d/a", "--cow", "--hide=.env")
    assert "top: it was moved to the protected .env" in files("apply").stderr
    assert sorted(tree(files.project)) == ["d", "d/sub", "d/sub/b", "top"]
    files("apply", "--only=.", "--only=.env")
    assert sorted(tree(files.project)) == [".env", "d", "d/sub", "d/sub/b"]


def test_work_is_not_applied_away_without_its_stash(files):
    git = "git -c user.name=Test -c user.email=test@example.com"
    files.bash(f"git init -q; {git} commit -q --allow-empty -m first")
    stash = f"sandbox/{files.report('--cow', 'sh', '-c', f'{git} stash -u')['id']}/stash"
    assert f"git stash apply {stash}" in files("apply").stdout
    assert files.bash(f"test ! -e top && git stash apply {stash} >&2 && cat top").stdout == "top"
