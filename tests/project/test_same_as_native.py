"""Everyday commands, run natively and inside. The results must be the same."""

import os
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest
from harness import SYSTEM_PATH, tree

POSTGRES = """
PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; cd "$(mktemp -d)"
initdb -N --locale=C data >/dev/null
pg_ctl -D data -o "-k $PWD -c listen_addresses=" -l log -w start >/dev/null
psql -h "$PWD" -At postgres -c 'create table t as select generate_series(1, 9) n' \
    -c 'select sum(n) from t'
pg_ctl -D data -m immediate stop >/dev/null
"""
GIT_WORK = """
git diff-index --quiet HEAD; git status --short
echo new >new; echo scratch >scratch.tmp; printf 'a\\r\\n' >dos
git add . 2>/dev/null; git commit -qm work
echo more >>file; git stash -q; git status --short; git stash pop -q; git status --short
git log --format='%an <%ae> %s %T'
"""


def output(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def native_postgres():
    """As nobody if need be, since PostgreSQL refuses root and wants an account."""
    user = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)
        env = {"PATH": SYSTEM_PATH, "TMPDIR": name}
        return subprocess.check_output(
            ["sh", "-ec", POSTGRES], env=env, cwd=name, text=True, **user
        )


@pytest.mark.as_root
def test_postgresql(sfw, native_postgres):
    assert output(sfw("run", "sh", "-ec", POSTGRES)) == native_postgres == "SELECT 9\n45\n"


@pytest.mark.as_root
def test_tar_and_cp_keep_what_they_can(sfw):
    def foreign(member):
        member.uid = member.gid = 4242
        member.uname, member.gname, member.mtime = "", "", 10**9
        return member

    sfw.write("source/sub/program", "a", 0o750)
    (sfw.project / "source/link").symlink_to("sub/program")
    with tarfile.open(sfw.project / "a.tar", "w") as archive:
        archive.add(sfw.project / "source", "x", filter=foreign)
    script = "cd $0; tar -xf ../a.tar; cp -a x y; cp -a /usr/bin/env .; stat -c '%n %Y' */*/* env"
    native = output(sfw.host("sh", "-ec", script, sfw.folder("native")))
    assert output(sfw("run", "--rw=inside", "sh", "-ec", script, "inside")) == native
    assert tree(sfw.project / "inside") == tree(sfw.project / "native")


def test_address_sanitizer(sfw):
    sfw.write(
        "a.c",
        "#include <stdlib.h>\n"
        "int main(int n, char **v) { char *p = calloc(2, 1); n = p[n]; free(p); return n; }",
    )
    output(sfw.host("gcc", "-fsanitize=address", "a.c"))
    script = "./a.out; echo $?; ./a.out x 2>&1 | grep -o 'ERROR: AddressSanitizer: [a-z-]*'"
    expected = "0\nERROR: AddressSanitizer: heap-buffer-overflow\n"
    # Older sanitizers crash now and then where the kernel randomises addresses widely.
    assert output(sfw.sh(script)) == output(sfw.host("setarch", "-R", "sh", "-c", script))
    assert output(sfw.sh(script)) == expected


def test_java_sizes_itself_by_the_memory_limit(sfw):
    sfw.write(
        "A.java",
        "class A { static byte[] kept; public static void main(String[] a) {"
        "for (int i = 0; i < 600; i++) kept = new byte[1 << 20];"
        "System.out.print(Runtime.getRuntime().maxMemory() >> 20); } }",
    )
    output(sfw.host("javac", "-J-XX:TieredStopAtLevel=1", "A.java"))
    native = output(sfw.host("java", "-XX:MaxRAM=256m", "-XX:+UseSerialGC", "A"))
    assert output(sfw("run", "-m", "256", "java", "-XX:+UseSerialGC", "A")) == native


@pytest.mark.parametrize("directory", ["clone", "worktree"])
def test_an_agents_git_work(sfw, directory):
    sfw.write(sfw.home / ".config/git/ignore", "*.tmp\n")
    sfw.write(
        sfw.home / ".gitconfig",
        "[user]\nname = Tester\nemail = t@example.com\n[core]\nautocrlf = input\n",
    )
    places = [sfw.home / name / directory for name in ("native", "direct", "copied")]
    for place in places:
        sfw.write(place.parent / "clone/file", "old\n")
        start = "git init -q; git add .; git commit -qm start; git worktree add -q ../worktree"
        output(sfw.host("sh", "-ec", start, cwd=place.parent / "clone"))
    native, direct, copied = places
    expected = output(sfw.host("sh", "-ec", GIT_WORK, cwd=native))
    assert expected.startswith(" M file\nTester <t@example.com> work")
    assert output(sfw("run", "--rw=.", "--rw=.git", "sh", "-ec", GIT_WORK, cwd=direct)) == expected
    assert output(sfw("run", "--cow", "sh", "-ec", GIT_WORK, cwd=copied)) == expected

    def state(place):
        return output(sfw.host("sh", "-ec", "git status -s; git log --format=%T", cwd=place))

    assert state(direct) == state(native) != state(copied)
    output(sfw("apply", "--only=*", "--only=.git", cwd=copied))
    assert state(copied) == state(native)


@pytest.mark.as_root
def test_a_setgid_project_takes_modes_on_directories_only(sfw):
    script = "mkdir d; chmod o-rx d; cp -a d e; stat -c %a d e"
    for name in ("native", "inside"):
        output(sfw.host("sh", "-c", f"mkdir {name}; chmod g+s {name}"))
    inside = sfw.project / "inside"
    native = output(sfw.host("sh", "-ec", script, cwd=sfw.project / "native"))
    files = "touch f; for mode in 750 2755 4755; do chmod $mode f; stat -c %a f; done"
    assert sfw.sh(f"{script}; {files}", "--rw=.", cwd=inside).stdout == native + "750\n" * 3
    assert native == "2750\n2750\n"
    assert tree(inside) == tree(sfw.project / "native") | {"f": (0o750, b"")}
    output(sfw.sh("cp -a d g && chmod 2700 f", "--cow", cwd=inside))
    output(sfw("apply", cwd=inside))
    assert (tree(inside)["f"][0], tree(inside)["g"][0]) == (0o700, 0o2750)
