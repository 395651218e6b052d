"""A guard covers every form of what it protects."""

import subprocess

import pytest

import sfw_sandbox

LAYOUTS = {
    "file": "git init -q --separate-git-dir=$PWD/.bare",
    "relative file": "git init -q; mv .git .bare; echo 'gitdir: ./.bare' >.git",
    "link": "git init -q; mv .git .bare; ln -s .bare .git",
    "link to a file": "git init -q; mv .git .bare; echo gitdir: .bare >.file; ln -s .file .git",
    "common": "git init -q --bare .bare; mkdir .own; cp .bare/HEAD .own"
    "; echo ../.bare >.own/commondir; echo gitdir: .own >.git",
}
PLANT = "echo x >.bare/hooks/pre-commit"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gits_directory_is_protected_in_every_form(sfw, layout):
    sfw.bash(LAYOUTS[layout])
    hook = sfw.project / ".bare/hooks/pre-commit"
    script = (
        f"{PLANT} || mv .bare moved || rm .git || mv .git moved || git rev-parse --git-common-dir"
    )
    assert sfw.sh(script, "--rw=.").stdout.endswith(".bare\n")
    sfw.sh(PLANT, "--cow")
    assert ".bare: it is protected" in sfw("apply").stderr
    assert not hook.exists()
    assert sfw.sh(PLANT, "--rw=.", "--rw=.git").returncode == 0


def test_a_git_directory_that_the_command_could_make_is_warned_of(own_sfw):
    own_sfw.write(".git", "gitdir: .bare")
    assert ".bare, which the command can replace" in own_sfw.sh("true", "--rw=.").stderr
    own_sfw.sh("git init -q --bare .bare", "--cow")
    assert ".bare: it is protected" in own_sfw("apply").stderr


def test_naming_git_elsewhere_leaves_it_protected_in_its_place(own_sfw):
    own_sfw.folder(".git")
    done = own_sfw.sh("touch .git/a; touch /git/b", "--rw=.", "--rw=.git:/git")
    assert ("Read-only" in done.stderr, [p.name for p in own_sfw.project.glob(".git/*")]) == (
        True,
        ["b"],
    )


@pytest.mark.parametrize("where", [".", "vendor/lib"])
def test_a_repository_that_arrives_after_the_pool_is_protected(project, where):
    (project / where).mkdir(parents=True, exist_ok=True)
    config = sfw_sandbox.Config(mounts=[sfw_sandbox.Mount(".", writable=True)])
    with sfw_sandbox.Pool(config, size=1) as pool:
        pool.wait_ready()
        subprocess.run(["git", "init", "-q", where], check=True)
        assert not pool.run(["touch", f"{where}/.git/hooks/a"]).ok
        assert pool.run(["touch", f"{where}/a"]).ok


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("KUBECONFIG", "/nowhere::{project}/keys/a"),
        ("KUBECONFIG", "other:keys/a"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "./keys/a"),
        ("DOCKER_CONFIG", "keys"),
        ("NETRC", "~/project/keys/a"),
    ],
)
def test_a_credential_variable_may_be_a_list_or_relative(own_sfw, name, value):
    own_sfw.write("keys/a", "secret")
    assert own_sfw.sh("cat keys/a").stdout == "secret"
    env = {name: value.format(project=own_sfw.project)}
    assert own_sfw.sh("cat keys/a; echo ran", env=env).stdout == "ran\n"


def test_a_store_that_is_mounted_elsewhere_stays_protected_in_its_place(sfw):
    key = sfw.write(sfw.home / ".ssh/id", "secret")
    script = f"cat /keys/id {key}; echo planted >{key}; touch {key}.new"
    assert sfw.sh(script, "--rw", sfw.home, "--ro", f"{key.parent}:/keys").stdout == "secret"
    assert [path.read_text() for path in key.parent.iterdir()] == ["secret"]


LOOK = """
stat -c '%n %F %a' /dev/null /dev/net/* /dev/zero /proc/meminfo
ls -A /dev /dev/net; readlink /dev/stdin
stat -c %Y /dev/zero /tmp /dev/shm | grep -c ^1000$; nice; nproc
stat -c %a /proc
cat /proc/self/oom_score_adj /proc/sys/net/ipv4/ip_local_port_range
python3 -c "
import os
for path in ('/tmp', '/dev', '/dev/shm', '/dev/net'): print(os.listxattr(path))"
"""


MESSES = [
    "rm /dev/null; echo secret >/dev/null",
    "rm /dev/stdin; ln -s secret /dev/stdin",
    "touch /dev/net/secret",
    "chmod 600 /dev/zero",
    "chmod 0 /proc/meminfo",
    "chmod 700 /proc",
    "touch -d @1000 /dev/zero",
    "touch -d @1000 /tmp /dev/shm",
    "python3 -c \"import os; os.setxattr('/tmp', 'user.a', b'secret')\"",
    "python3 -c \"import os; os.setxattr('/dev/net', 'user.a', b'secret')\"",
    "renice -n 5 -p 1; renice -n 5 -p $$",
    "echo 2000 3000 >/proc/sys/net/ipv4/ip_local_port_range",
]


def test_reuse_leaves_nothing(project):
    with sfw_sandbox.Pool(size=1, reuse=50) as pool:
        first = clean = pool.run(["sh", "-c", LOOK])
        for mess in MESSES:
            messy = pool.run(["sh", "-c", f"{mess}; {LOOK}"])
            assert (messy.id, messy.stdout != clean.stdout) == (clean.id, True), mess
            clean = pool.run(["sh", "-c", LOOK])
            assert clean.stdout == first.stdout, mess


def test_a_job_that_only_reads_the_kernels_files_leaves_the_sandbox_in_use(project):
    script = "for n in $(seq 20); do sleep 1 & done; ls -lR /proc/[0-9]* /proc/sys; cat /proc/stat"
    with sfw_sandbox.Pool(size=1, reuse=5) as pool:
        assert pool.run(["sh", "-c", script]).id == pool.run(["true"]).id


def test_reuse_does_not_charge_a_job_for_the_last_ones_memory(project):
    with sfw_sandbox.Pool(size=1, reuse=5) as pool:
        new = pool.run(["true"]).peak_memory_mib
        fill = ["dd", "if=/dev/zero", "of=/tmp/a", "bs=1M", "count=300"]
        assert pool.run(fill).peak_memory_mib > 300
        assert pool.run(["true"]).peak_memory_mib < new + 32
