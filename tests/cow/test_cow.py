import json
import os
import shutil

import pytest
from harness import assert_refused, tree

EDITS = r"""
echo more >>text; printf 'no newline' >'new file'; rm gone; chmod +x mode; printf '\0\1' >>binary
ln -sf mode link; rm -r folder; mkdir -p folder/sub; echo new >folder/sub/a; echo kept >folder/same
rm to-folder; mkdir to-folder; touch to-folder/empty; rm -r to-file; echo file >to-file
rm to-link; ln -s text to-link; cp same copy; mv copy same; touch touched
echo x >"$(printf 'a\tb\377')"
"""


@pytest.fixture
def files(sfw):
    for name in (
        "gone",
        "mode",
        "same",
        "touched",
        "to-folder",
        "to-link",
        "to-file/a",
        "folder/old",
    ):
        sfw.write(name, name + "\n")
    sfw.write("folder/same", "kept\n")
    sfw.write("text", "".join(f"{n}\n" for n in range(50)))
    sfw.write("binary", bytes(range(256)))
    (sfw.project / "link").symlink_to("text")
    return sfw


def twin(sfw, name):
    return shutil.copytree(sfw.project, sfw.home / name, symlinks=True)


def changed(sfw, *args):
    return {item["path"]: item["change"] for item in sfw.json("diff", "--json", *args)["changes"]}


def test_review_then_apply(files):
    sfw = files
    before, direct, patched = tree(sfw.project), twin(sfw, "direct"), twin(sfw, "patched")
    sfw.host("sh", "-c", EDITS, cwd=direct)
    done = sfw.sh(EDITS, "--cow")
    assert done.stderr.count("\n") == 1
    assert "14 changes kept; see `sfw-sandbox diff " in done.stderr
    assert tree(sfw.project) == before
    assert not changed(sfw).keys() & {"same", "touched", "folder/same"}
    assert "folder/old" in sfw("diff", "--stat").stdout
    applied = sfw.host("git", "apply", input=sfw("diff").stdout, cwd=patched)
    assert applied.returncode == 0, applied.stderr
    assert sfw("apply").returncode == 0
    assert tree(sfw.project) == tree(direct) == tree(patched)
    assert sfw.json("apply", "--json")["applied"] == []


def test_no_change_means_no_word_and_no_record(sfw):
    sfw.write("a", "x")
    assert sfw.sh("touch a b; rm b; rm -rf ~/.cache", "--cow").stderr == ""
    assert sfw.json("ps", "--json") == []
    assert_refused(sfw("diff", cwd=sfw.folder("elsewhere")), "no change set")


@pytest.mark.parametrize(
    ("flag", "script", "status"),
    [
        ("-q", "exit 3", "exited"),
        ("-t1", "sleep 600", "timeout"),
        ("--cpu-time=1s", "while :; do :; done", "cpu"),
        ("-m64", "while :; do head -c 5M /dev/zero >>/tmp/a; done", "memory"),
    ],
)
def test_changes_are_kept_whatever_the_verdict(own_sfw, flag, script, status):
    report = own_sfw.report("--cow", flag, "sh", "-c", f"echo a >a; {script}")
    assert (report["status"], report["changes"]["added"]) == (status, 1)
    (listed,) = own_sfw.json("ps", "--json")
    assert listed["changes"] == report["changes"]
    assert own_sfw("rm", listed["id"]).returncode == 0
    assert_refused(own_sfw("diff", listed["id"]), "unknown id")


@pytest.mark.parametrize("when", ["during", "after"])
def test_a_conflict_writes_nothing_unless_forced(sfw, when):
    sfw.write("a", "old")
    read, write = os.pipe()
    with sfw.start("run", "--cow", "sh", "-c", "echo job | tee a b; read x", stdin=read) as run:
        run.stdout.readline()
        if when == "during":
            sfw.write("a", "host")
        os.close(write)
    if when == "after":
        sfw.write("a", "host")
    assert_refused(sfw("apply"), "conflict: a changed")
    assert sorted(tree(sfw.project)) == ["a"]
    assert sfw.json("apply", "--json", "--only=b")["applied"] == ["b"]
    assert sfw("apply", "--force").returncode == 0
    assert (sfw.project / "a").read_text() == "job\n"


def test_only(own_sfw):
    own_sfw.sh("mkdir -p src/deep; touch src/a.py src/deep/b.py src/c.txt d.py", "--cow")
    assert_refused(own_sfw("apply", "--only=nothing"), "matches no change")
    own_sfw("apply", "--only", "src/*.py")
    assert sorted(tree(own_sfw.project)) == ["src", "src/a.py", "src/deep", "src/deep/b.py"]


def test_git_and_hidden_paths_are_left_alone_unless_named(sfw):
    sfw.write(".git/config", "old")
    sfw.write(".env", "secret")
    sfw.write("keys/a", "secret")
    script = "cat .env keys/*; rm -f .env; echo job | tee .env .git/config a absent\n"
    script += "mv keys moved; mkfifo fifo"
    hidden = ["--hide=.env", "--hide=keys", "--hide=absent"]
    assert sfw.sh(script, "--cow", *hidden).stdout == "job\n"
    assert "secret" not in sfw("diff").stdout
    assert sfw.host("grep", "-rw", "secret", sfw.state / "runs").stdout == ""
    said = sfw("apply", "--only=*").stderr
    assert [name for name in (".git", ".env", "keys", "absent", "fifo") if name not in said] == []
    contents = {name: entry[1] for name, entry in tree(sfw.project).items() if entry[1]}
    assert contents == {
        ".git/config": b"old",
        ".env": b"secret",
        "keys/a": b"secret",
        "a": b"job\n",
    }
    sfw("apply", "--only=.git/config", "--only=.env")
    assert (
        (sfw.project / ".git/config").read_text() == (sfw.project / ".env").read_text() == "job\n"
    )


def test_apply_never_writes_through_a_link(sfw):
    victim = sfw.folder("../victim").resolve()
    sfw.write("sub/old")
    (sfw.project / "was-link").symlink_to(victim)
    sfw.sh("touch sub/a; rm was-link; mkdir was-link; touch was-link/a", "--cow")
    shutil.rmtree(sfw.project / "sub")
    (sfw.project / "sub").symlink_to(victim)
    assert_refused(sfw("apply", "--force"), "sub is in the way")
    assert sfw("apply", "--only=was-link").returncode == 0
    assert (tree(victim), (sfw.project / "was-link/a").exists()) == ({}, True)


def test_a_tampered_set_is_refused_or_defused(own_sfw):
    own_sfw.sh("echo x >a", "--cow")
    (stored,) = own_sfw.state.glob("runs/*/changes.json")
    original = stored.read_text()
    for old, new in (
        ('"a"', '"../a"'),
        ('"a"', '"/tmp/a"'),
        ('"file"', '"other"'),
        ('"content": "', '"content": "../'),
    ):
        stored.write_text(original.replace(old, new))
        assert_refused(own_sfw("apply"), "damaged")
    fields = json.loads(original)
    fields["changes"][0]["new"]["mode"] = 0o6755
    stored.write_text(json.dumps(fields))
    own_sfw("apply")
    assert tree(own_sfw.project) == {"a": (0o755, b"x\n")}


def test_a_named_writable_mount_inside_stays_direct(sfw):
    sfw.folder("out")
    sfw.sh("touch a out/b", "--cow", "--rw=out")
    assert (sorted(tree(sfw.project)), changed(sfw)) == (["out", "out/b"], {"a": "added"})
    assert_refused(sfw.sh("true", "--cow", "--rw=."), "--cow", "--rw")


def test_a_live_sandbox_can_be_reviewed_again_and_again(sfw):
    sfw("create", "--id=box", "--cow")
    for word in ("one", "two"):
        sfw("exec", "box", "sh", "-c", f"echo {word} >a")
        assert f"+{word}" in sfw("diff").stdout
        assert sfw("apply", "box").returncode == 0
    sfw("exec", "box", "touch", "b")
    assert "1 change kept" in sfw("rm", "--force", "box").stderr
    assert changed(sfw, "box") == {"b": "added"}


def test_the_terminal_view_is_coloured_and_escaped(own_sfw):
    own_sfw.sh(r"printf 'a\033[2J\r\n' >\"$(printf 'n\033c')\"".replace('\\"', '"'), "--cow")
    shell = own_sfw.terminal()
    shell.sendline("sfw-sandbox diff")
    shell.expect_exact("host> ")
    assert "\x1b[32m+a\\x1b[2J\\r" in shell.before
    assert "\x1bc" not in shell.before
    shell.close(force=True)


def test_a_patch_made_in_a_subfolder_applies_there(own_sfw):
    own_sfw.host("git", "init", "-q")
    sub = own_sfw.write("sub/a", "old\n").parent
    own_sfw.sh("echo new >a", "--cow", cwd=sub)
    own_sfw.bash("sfw-sandbox diff | git apply", cwd=sub)
    assert (sub / "a").read_text() == "new\n"
