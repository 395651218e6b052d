"""Edits on both sides of one file, and commits on both sides of one repository."""

import subprocess
import zlib

import pytest
from harness import assert_refused

import sfw_sandbox as sfw
from sfw_sandbox._cow import owngit

COW = sfw.Config(cow=True)


def host(script):
    done = subprocess.run(["sh", "-ec", script], check=True, capture_output=True, text=True)
    return done.stdout.split()


def inside(script, config=COW):
    return sfw.run(["sh", "-ec", script], config, check=True, text=True)


@pytest.fixture
def repository(project):
    (project.parent / ".gitconfig").write_text("[user]\nname=Test\nemail=test@example.com\n")
    host("seq 20 >f; echo b >b; git init -qb main; git add .; git commit -m first")
    return project


def test_edits_far_apart_are_merged_and_said_to_be(own_sfw):
    own_sfw.bash("seq 20 >f")
    own_sfw.sh("sed -i s/^20$/inside/ f", "--cow")
    own_sfw.bash("sed -i s/^1$/host/ f; chmod 755 f")
    assert own_sfw.json("diff", "--json")["merged"] == ["f"]
    done = own_sfw.sh("sed -n '1p;$p' f", "--continue")
    assert (done.stdout, "merged" in done.stderr) == ("host\ninside\n", True)
    own_sfw.bash("sed -i s/^10$/later/ f")
    assert "merged f" in own_sfw("apply").stderr
    assert own_sfw.bash("grep '[a-z]' f; stat -c %a f").stdout == "host\nlater\ninside\n755\n"
    assert own_sfw.json("apply", "--json")["applied"] == []


@pytest.mark.parametrize("edit", ["sed -i s/^19$/host/ f", "printf '\\0' | cat - f >g; mv g f"])
def test_a_real_conflict_writes_nothing_and_offers_force_last(own_sfw, edit):
    own_sfw.bash("seq 20 >f")
    own_sfw.sh("sed -i s/^20$/inside/ f; touch other", "--cow")
    own_sfw.bash(edit)
    assert_refused(done := own_sfw("apply"), "conflict: f")
    assert done.stderr.index("--exclude") < done.stderr.index("diff") < done.stderr.index("--force")
    assert not (own_sfw.project / "other").exists()


def test_commits_come_back_on_any_branch_and_nothing_else_of_git(repository):
    inside(
        "echo x >>f; git commit -qam one; git switch -qc side; touch s; git add s; "
        "git commit -qm two; git switch -q main; git gc -q; git config a.b c; touch .git/hooks/x"
    )
    host("echo staged >b; git add b")
    listed = [(each["branch"], each["subject"]) for each in sfw.Changes().to_dict()["commits"]]
    assert listed == [("main", "one"), ("side", "two")]
    outcome = sfw.Changes().apply()
    assert [each["subject"] for each in outcome["commits"]] == ["one", "two"]
    assert [each["path"] for each in outcome["left_out"]] == [".git"]
    assert host("git log --format=%s side; git log -g -1 --format=%s; git status -s; git fsck") == [
        *("two", "one", "first", "one", "M", "b")
    ]
    assert host("git config a.b || ls .git/hooks/x || echo neither") == ["neither"]
    host("git reset -q --hard HEAD~")
    assert sfw.Changes().apply(force=True)["commits"] == []  # Taken back is taken back.


@pytest.mark.parametrize(
    ("job", "outside"),
    [
        ("git commit -qam inside", "echo y >>b; git commit -qam host"),
        ("git commit -qam inside --amend", "true"),
        ("git commit -qam inside", "echo staged | cat - f >g; mv g f; git add f"),
        ("git checkout -q --detach; git commit -qam inside", "true"),
    ],
    ids=["diverged", "amended", "staged", "detached"],
)
def test_no_flag_drops_a_commit_of_the_hosts(repository, job, outside):
    run = inside(f"echo x >>f; {job}")
    before = host(f"{outside}; git rev-parse main; git write-tree")
    (commit,) = sfw.Changes().apply(["*", ".git"], force=True)["commits"]
    assert commit["branch"].startswith(f"sandbox/{run.id}/")
    assert host(f"git log -1 --format=%s {commit['branch']}") == ["inside"]
    assert host("git rev-parse main; git write-tree") == before


def test_a_stash_is_not_lost_and_no_commits_leaves_git_alone(repository):
    stashing = "for text in older stashed; do echo $text >b; git stash -q; done"
    inside(f"echo x >>f; git commit -qam inside; {stashing}")
    assert sfw.Changes().apply(commits=False)["applied"] == ["f"]
    assert host("git log --all --format=%s") == ["first"]
    assert sfw.prune() == []
    branch = sfw.Changes().apply()["commits"][-1]["branch"]
    shown = host(f"git show {branch}:b {branch.removesuffix('-1')}:b; git log -1 --format=%s")
    assert shown == ["older", "stashed", "inside"]
    assert sfw.prune()


def test_the_next_run_does_not_undo_a_commit_that_came_after_apply(repository):
    inside("echo job >>f; git commit -qam job")
    sfw.Changes().apply()
    host("echo host >>f; git commit -qam host")
    assert inside("git status -s", sfw.Config(continue_=True)).stdout == ""


def test_a_tag_is_named_and_kept_until_it_is_asked_for(repository):
    inside("git switch -qd; git commit -q --allow-empty -m x; git tag v1; git switch -q main")
    assert [commit["branch"] for commit in sfw.Changes().to_dict()["commits"]] == ["tags/v1"]
    assert "v1" in sfw.Changes().apply()["left_out"][-1]["reason"]
    assert (host("git tag"), sfw.prune()) == ([], [])
    sfw.Changes().apply(["*", ".git"])
    assert host("git log -1 --format=%s v1") == ["x"]


@pytest.mark.parametrize(
    ("job", "outside"),
    [("git rev-parse HEAD:f >.git/refs/heads/blob", "true"), ("true", "touch .git/index.lock")],
)
def test_what_would_stop_the_commits_is_found_before_any_file_is_written(repository, job, outside):
    inside(f"touch new; git add new; git commit -qm job; {job}")
    host(outside)
    with pytest.raises(sfw.SandboxError, match=r"blob is not a valid|index\.lock"):
        sfw.Changes().apply()
    assert not (repository / "new").exists()


def test_a_secret_that_the_host_adds_is_neither_merged_in_nor_written_over(project):
    host("printf 'a=1\\nb=1\\nc=1\\nd=1\\n' | tee .npmrc notes plain")
    inside("sed -i s/a=1/a=2/ .npmrc notes plain; echo A=job >.env")
    host("echo //example.com/:_authToken=canary | tee -a .npmrc notes plain; echo A=canary >.env")
    config = sfw.Config(continue_=True, hide=["notes"])
    assert inside("grep -rl canary .", config).stdout == "./plain\n"
    assert sfw.Changes().apply(force=True)["applied"] == ["plain"]


def test_a_clone_inside_gets_the_way_round(repository):
    failed = sfw.run(["git", "clone", "-q", ".", "copy"], COW)
    assert failed.ok or "--no-hardlinks" in failed.hints[0]
    assert inside("git clone -q --no-hardlinks . copy; cat copy/b").stdout == "b\n"


def test_in_a_linked_worktree(repository, monkeypatch):
    host("git worktree add -q ../tree")
    monkeypatch.chdir(repository.parent / "tree")
    inside("echo x >>f; git commit -qam inside; git update-ref refs/heads/main HEAD")
    sfw.Changes().apply()
    # The other worktree is on main, and its files would not have followed.
    assert host("git status -s; git log -1 --format=%s; git log -1 --format=%s main") == [
        *("inside", "first")
    ]


def test_git_on_the_host_runs_nothing_of_the_repositorys(repository):
    trap = f"#!/bin/sh\ntouch {repository}/../sprung\n"
    for name in ("reference-transaction", "post-index-change", "trap"):
        (repository / ".git/hooks" / name).write_text(trap)
        (repository / ".git/hooks" / name).chmod(0o755)
    with open(repository / ".git/config", "a") as settings:
        settings.write(f"[core]\nfsmonitor={repository}/.git/hooks/trap\n")
    inside("echo x >>f; git -c core.hooksPath=/ -c core.fsmonitor= commit -qam inside")
    assert sfw.Changes().apply()["commits"]
    assert not (repository.parent / "sprung").exists()
    host("git status")
    assert (repository.parent / "sprung").exists()


@pytest.mark.parametrize("harm", ["a tree with .git", "a forged object"])
def test_bad_objects_are_refused(repository, harm):
    forged = zlib.compress(b"blob 6\0forged")
    script = {
        "a tree with .git": "t=$(git ls-tree HEAD b | sed 's/b$/.git/' | git mktree)"
        "; git update-ref HEAD $(git commit-tree -p HEAD -m bad $t)",
        "a forged object": "echo x >b; git commit -qam bad"
        "; cp -f /tmp/forged .git/objects/$(git rev-parse HEAD:b | sed 's#..#&/#')",
    }[harm]
    sfw.run(
        ["sh", "-ec", f"touch new; {script}"],
        COW,
        files={"/tmp/forged": forged},
        workdir=repository,
        check=True,
    )
    with pytest.raises(sfw.SandboxError, match="--no-commits"):
        sfw.Changes().apply()
    assert host("git log --all --format=%s; git status -s; git fsck --no-dangling") == ["first"]


def test_a_link_on_path_does_not_lead_to_the_projects_git(project, tmp_path, monkeypatch):
    for directory in (project / "bin", tmp_path / "bin"):
        directory.mkdir()
        (directory / "git").write_text(f"#!/bin/sh\necho '{directory}'\n")
        (directory / "git").chmod(0o755)
    (tmp_path / "link").symlink_to(project / "bin")
    monkeypatch.setattr("os.defpath", str(tmp_path / "no-system"))
    monkeypatch.setenv("PATH", f"{tmp_path}/link:{tmp_path}/bin")
    assert owngit.run(str(tmp_path), "version").stdout.decode() == f"{tmp_path}/bin\n"


def test_commits_that_were_set_aside_merge_as_the_message_says(own_sfw):
    own_sfw.write(own_sfw.home / ".gitconfig", "[user]\nname=Test\nemail=test@example.com\n")
    own_sfw.bash("seq 20 >f; git init -qb main; git add .; git commit -m first")
    job = "sed -i 1d f; echo new >new; git add .; git commit -m inside; sed -i /10/d f"
    own_sfw.sh(job, "--cow")
    own_sfw.bash("sed -i /20/d f; git commit -am host")
    merge = own_sfw("apply").stdout.split("`")[-2]
    assert own_sfw.bash(f"git add new && {merge}").returncode == 0
    assert own_sfw.bash("git log --no-merges --format=%s | sort; git status -s").stdout == (
        "first\nhost\ninside\n M f\n"
    )
    assert own_sfw.bash("cat f").stdout.split() == [str(n) for n in range(2, 20) if n != 10]
