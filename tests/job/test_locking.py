"""Databases and locks in a writable mount, used from both sides."""

import fcntl
import itertools
import os
import shlex
import sqlite3
import struct
import subprocess
import time
from contextlib import closing

import pytest
from harness import eventually

import sfw_sandbox as sfw
from sfw_sandbox._sys import locks

WRITABLE = sfw.Config(mounts=[sfw.Mount(".", writable=True)])
SQL = """
import sqlite3, sys
try:
    database = sqlite3.connect(sys.argv[1], timeout=float(sys.argv[3]), isolation_level=None)
    print(database.execute(sys.argv[2]).fetchall())
except sqlite3.OperationalError as error:
    print(error)
"""
LOCKED = "database is locked\n"


def sql(name, statement, patience=0):
    return ["/usr/bin/python3", "-c", SQL, name, statement, str(patience)]


def on_host(*arguments):
    return subprocess.run(sql(*arguments), capture_output=True, text=True, check=True).stdout


def connect(name, mode):
    database = sqlite3.connect(name, isolation_level=None)
    database.executescript(
        f"pragma journal_mode={mode}; create table t(a); insert into t values(1)"
    )
    return database


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_only_one_side_writes_a_database(project, mode):
    (project / "deep").mkdir()
    name, insert, count = "deep/no-ending", "insert into t values(2)", "select count(*) from t"
    notices = []
    with closing(connect(name, mode)) as ours:
        ours.execute("begin immediate")
        with sfw.Sandbox(WRITABLE, on_notice=notices.append) as box:
            assert f"the database {name} is in use outside" in notices[0]
            assert box.run(sql(name, insert), text=True).stdout == LOCKED
            assert box.run(sql(name, count), text=True).stdout == "[(1,)]\n"
            ours.execute(insert)
            ours.execute("commit")
            ours.close()
            assert box.run(sql(name, insert, 20), text=True).stdout == "[]\n"
            assert on_host(name, insert) == LOCKED
            assert sfw.run(sql(name, insert), WRITABLE, text=True).stdout == LOCKED
            unguarded = WRITABLE.replace(ignore_locks=True)
            assert sfw.run(sql(name, insert), unguarded, text=True).stdout == "[]\n"
    assert on_host(name, count) + on_host(name, "pragma integrity_check") == "[(4,)]\n[('ok',)]\n"


def test_a_run_takes_none_of_its_callers_own_locks_away(project):
    with closing(connect("a.db", "delete")) as ours:
        ours.execute("begin immediate")
        assert sfw.run(sql("a.db", "delete from t"), WRITABLE, text=True).stdout == LOCKED
        assert on_host("a.db", "delete from t") == LOCKED


def test_a_new_database_belongs_to_the_side_that_made_it(project):
    with sfw.Sandbox(WRITABLE) as box:
        box.run(sql("inside.db", "create table t(a)"), check=True)
        eventually(lambda: on_host("inside.db", "delete from t") == LOCKED)
        assert on_host("outside.db", "create table t(a)") == "[]\n"
        assert on_host("outside.db", "insert into t values(1)") == "[]\n"
        assert box.run(sql("outside.db", "select * from t"), text=True).stdout == "[(1,)]\n"


def test_a_job_is_never_locked_out_of_its_own_new_databases(project):
    code = """
import os, sqlite3
for number in range(60):
    database = sqlite3.connect(f"{number}.db", timeout=0, isolation_level=None)
    database.executescript("create table t(a);" + "insert into t values(1);" * 5)
    database.close()
    os.remove(f"{number}.db")
"""
    before = len(os.listdir("/proc/self/fd"))
    assert sfw.run(["/usr/bin/python3", "-c", code], WRITABLE, text=True).stderr == ""
    eventually(lambda: len(os.listdir("/proc/self/fd")) <= before)


def test_a_database_that_the_host_makes_during_a_job_stays_free_for_it(own_sfw):
    name = str(own_sfw.project / "new.db")
    script = f"echo; read x; {shlex.join(sql(name, 'delete from t'))}; false"
    flags = ["--rw=.", "--report=../report"]
    with own_sfw.start("run", *flags, "sh", "-c", script, stdin=subprocess.PIPE) as run:
        run.stdout.readline()
        assert on_host(name, "create table t(a)") == "[]\n"
        time.sleep(1)  # Long enough for several of the launcher's looks.
        assert on_host(name, "insert into t values(1)") == "[]\n"
        assert run.communicate(b"\n", 60)[0].decode() == LOCKED
    assert "new.db is in use outside" in (own_sfw.home / "report").read_text()


def test_a_database_is_handed_over_while_files_keep_coming(project):
    (project / "node_modules/.cache").mkdir(parents=True)
    name = "node_modules/.cache/a.db"
    with closing(connect(name, "delete")) as ours:
        ours.execute("begin immediate")
        with sfw.Sandbox(WRITABLE) as box:
            assert box.run(sql(name, "delete from t"), text=True).stdout == LOCKED
            job = box.start(sql(name, "delete from t", 20))
            ours.close()
            names = map(str, itertools.count())
            eventually(lambda: (project / next(names)).touch() or job.status().ended_at)
            assert on_host(name, "delete from t") == LOCKED
    assert on_host(name, "select count(*) from t") == "[(0,)]\n"


def test_a_lock_of_the_hosts_is_not_granted_until_it_is_free(project):
    record_lock = "import fcntl, sys; fcntl.lockf(open('ranges', 'r+'), 6, 1, int(sys.argv[1]))"
    with open("lock", "w") as lock, open("ranges", "w") as ranges, sfw.Sandbox(WRITABLE) as box:
        assert box.run(["flock", "-n", "lock", "true"]).ok
        fcntl.flock(lock, fcntl.LOCK_SH)
        fcntl.lockf(ranges, fcntl.LOCK_EX, 5, 10)
        refused = box.run(["flock", "-n", "lock", "true"])
        assert not refused.ok and "is locked on the host" in refused.hints[0]
        assert box.run(["flock", "-sn", "lock", "true"]).ok
        granted = [box.run(["/usr/bin/python3", "-c", record_lock, at]).ok for at in ("14", "15")]
        assert granted == [False, True]
        waiting = box.start(["flock", "lock", "true"])
        lock.close()
        assert waiting.wait(20).ok


def test_a_lock_around_the_run_is_the_commands_own(own_sfw):
    inner = "sfw-sandbox run --rw . -- flock -n lock sh -c 'echo a | tee lock'"
    done = own_sfw.bash(f"flock lock {inner}")
    assert (done.stdout, done.stderr) == ("a\n", "")
    assert own_sfw.bash(f"flock -o lock {inner}").returncode == 1


def test_a_lock_that_names_no_process_is_found(tmp_path):
    (tmp_path / "sub").mkdir()
    with open(tmp_path / "sub/file", "w") as file:
        assert list(locks.locked_files(locks.table(), [str(tmp_path)])) == []
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0))
        assert list(locks.locked_files(locks.table(), [str(tmp_path)])) == [file.name]
