"""The project cannot redirect a path that the user names."""

import json
import os
import signal
import stat

import click
import pytest
from harness import assert_refused, eventually, tree
from serving import TOKEN, served

import sfw_sandbox
from sfw_sandbox._cli.group import VERBS, group
from sfw_sandbox._job.sources import Cold, prepare

SNIPPET = "open('artifacts/a.json', 'w').write('new')"
# Each use of a path on the host, with PLACE for a directory that holds `file`.
USES = {
    "ro": ["run", "--ro=PLACE", "true"],
    "rw": ["run", "--rw=PLACE", "true"],
    "env_files": ["run", "--env-file=PLACE/file", "true"],
    "report": ["run", "--report=PLACE/a.json", "true"],
    "artifacts": ["code", "snippet.py", "--artifacts=PLACE"],
    "file": ["code", "PLACE/file"],
    "batch file": ["batch", "PLACE/file"],
    "source": ["cp", "PLACE/file", "box:/tmp"],
    "destination": ["cp", "box:/etc/hostname", "PLACE"],
    "a destination below": ["cp", "box:/etc/hostname", "PLACE/new/name"],
}


def test_every_path_option_is_covered():
    commands = [group.get_command(click.Context(group), verb) for verb in VERBS]
    named = {p.name for c in commands for p in c.params if isinstance(p.type, click.Path)}
    # Hiding or showing the target of a link is what the user asked for, wherever it is.
    assert named - {"hide", "show", "tmpfs"} <= USES.keys() | {"token_file", "project"}


def test_a_link_does_not_choose_the_token(own_sfw):
    own_sfw.write("../outside", TOKEN)
    (own_sfw.project / "link").symlink_to("../outside")
    assert_refused(own_sfw("serve", "--token-file=link"), "link", "outside")
    with served(own_sfw, "--token-file=../outside", token="") as server:
        assert server.ask("/openapi.json").status == 200


@pytest.mark.parametrize("use", USES)
def test_a_link_leads_neither_out_of_the_project_nor_into_git(own_sfw, use):
    sfw = own_sfw
    sfw.write("snippet.py", SNIPPET)
    if USES[use][0] == "cp":
        sfw("create", "--id=box")

    def attempt(place):
        return sfw(*(word.replace("PLACE", str(place)) for word in USES[use]))

    for target in ("../outside", ".git/hooks", "inside"):
        folder = sfw.write(f"{target}/file", "A=1\n").parent
        link = sfw.project / "link"
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        before, done = tree(folder), attempt("link")
        if target == "inside":
            assert done.returncode == 0, done
        else:
            assert_refused(done, "link", str(folder.resolve()))
            assert tree(folder) == before
            assert attempt(target).returncode == 0


@pytest.mark.parametrize("use", ["ro", "env_files", "report", "artifacts", "file", "batch file"])
def test_a_link_leads_into_no_hidden_path_and_out_of_no_mounted_project(own_sfw, use):
    sfw, (verb, *words) = own_sfw, USES[use]
    for name in ("snippet.py", "../snippet.py"):
        sfw.write(name, SNIPPET)
    for name, target in (("hidden", "private"), ("out", "../outside")):
        sfw.write(f"{target}/file", "A=1\n")
        (sfw.project / name).symlink_to(target)
    before = tree(sfw.home)
    hidden = [word.replace("PLACE", "hidden") for word in words]
    assert_refused(sfw(verb, "--hide=private", *hidden), "protected")
    outside = [word.replace("PLACE", "project/out") for word in words]
    assert_refused(sfw(verb, "--rw=project", *outside, cwd=sfw.home), "outside")
    assert tree(sfw.home) == before


def test_a_link_cannot_widen_a_writable_mount(own_sfw):
    (own_sfw.project / "build").symlink_to(".")
    assert_refused(own_sfw.sh("touch a", "--rw=build"), "holds the link itself")


def test_a_link_in_a_writable_mount_is_not_trusted_either(own_sfw):
    data, victim = own_sfw.folder("../data").resolve(), own_sfw.folder("../victim").resolve()
    own_sfw("create", "--id=box", "--rw", data)
    own_sfw("exec", "box", "ln", "-s", victim, data / "out")
    assert_refused(own_sfw("cp", "box:/etc/hostname", data / "out"), "link")
    assert_refused(own_sfw("exec", "box", f"--report={data}/out/r", "true"), "link")
    assert_refused(own_sfw("run", "--rw", data, f"--report={data}/out/r", "true"), "link")
    assert tree(victim) == {}


def test_a_source_swapped_after_it_was_checked_is_never_used(project):
    (project / "build").mkdir()
    (project.parent / "private").mkdir()
    source = Cold(prepare(sfw_sandbox.Config(mounts=["build:/data"])))
    with source.acquire() as lease:
        assert lease.handle.is_alive()
    (project / "build").rename(project / "away")
    (project / "build").symlink_to("../private")
    with pytest.raises(sfw_sandbox.SandboxError, match="replaced"):
        source.acquire()


FORGERIES = [
    "mv out old; mkdir out; echo forged >out/r",
    "rm -f out/r; mkdir -p out/r/x",
    "echo forged >out/r; chmod 500 out",
    "mv out old; ln -s ../victim out",
]


@pytest.mark.parametrize("script", FORGERIES)
@pytest.mark.parametrize("verb", ["run", "background", "exec"])
def test_the_command_can_neither_forge_nor_move_its_report(sfw, verb, script):
    sfw.folder("out")
    victim = sfw.folder("../victim")
    command = ["--report=out/r", "--", "sh", "-c", f"{script}; exit 3"]
    if verb == "exec":
        sfw("create", "--id=box", "--rw=.")
        sfw("exec", "box", *command)
    elif verb == "background":
        sfw("wait", sfw("run", "-d", "--rw=.", *command).stdout.strip())
    else:
        sfw("run", "--rw=.", *command)
    assert json.loads((sfw.project / "out/r").read_text())["exit_code"] == 3
    assert tree(victim) == {}


def test_a_killed_launcher_leaves_no_forged_report(own_sfw):
    script = "echo forged | tee r other; sleep 600"
    with own_sfw.start("run", "--rw=.", "--report=r", "sh", "-c", script) as run:
        eventually(lambda: tree(own_sfw.project).get("other", (0, b""))[1])
        run.send_signal(signal.SIGKILL)
    assert (own_sfw.project / "r").read_text() == ""


@pytest.mark.parametrize("umask", ["022", "077", "002"])
def test_cp_out_treats_targets_and_the_umask_as_cp_does(sfw, umask):
    make = "mkdir -p $0/dir $0/closed; cd $0; echo new | tee old new dir/old; chmod 775 new dir"
    make += "; chmod 555 closed"
    sfw.host("sh", "-c", make, "source")
    sfw("create", "--id=box")
    sfw("exec", "box", "sh", "-c", make, "/tmp/source")
    for copy, source in (("cp -r", "source/."), ("sfw-sandbox cp", "box:/tmp/source/.")):
        target = copy.split()[0]
        sfw.write(f"{target}/old", "the old content", 0o600)
        sfw.write(f"{target}/dir/old", "x", 0o750).parent.chmod(0o700)
        os.link(sfw.project / target / "old", sfw.project / target / "twin")
        assert sfw.bash(f"umask {umask}; {copy} {source} {target}").returncode == 0
    assert tree(sfw.project / "sfw-sandbox") == tree(sfw.project / "cp")


def test_cp_out_writes_into_a_pipe_and_does_not_replace_it(own_sfw):
    own_sfw("create", "--id=box")
    assert own_sfw("cp", "box:/etc/hostname", "/dev/stdout").stdout == "sandbox\n"
    done = own_sfw.bash("mkfifo p; cat p & sfw-sandbox cp box:/etc/hostname p; wait")
    assert (done.stdout, stat.S_ISFIFO((own_sfw.project / "p").stat().st_mode)) == (
        "sandbox\n",
        True,
    )


def test_cp_out_and_artifacts_leave_git_and_hidden_paths_alone_unless_named(own_sfw):
    sfw = own_sfw
    for name in (".bare/config", ".env"):
        sfw.write(name, "old")
    sfw.write(".git", "gitdir: .bare\n")
    before = tree(sfw.project)
    sfw("create", "--id=box", "--hide=.env")
    make = "mkdir -p /tmp/o/.bare /tmp/o/sub/.GIT; cd /tmp/o; echo new | tee .git .env .bare/config"
    sfw("exec", "box", "sh", "-c", make)
    assert sfw("cp", "box:/tmp/o/.", ".").stderr.count("protected") == 4
    assert tree(sfw.project) == before | {"sub": (0o755, False)}
    code = "import os; os.mkdir('artifacts/.bare'); open('artifacts/.bare/config', 'w')"
    assert "protected" in sfw("code", "-", "--artifacts=.", "--artifact-types=*", input=code).stderr
    assert (sfw.project / ".bare/config").read_text() == "old"
    assert sfw("cp", "box:/tmp/o/.bare/config", ".bare").stderr == ""
    assert (sfw.project / ".bare/config").read_text() == "new\n"
