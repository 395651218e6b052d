import fcntl
import sqlite3
import struct
from contextlib import closing

from sfw_sandbox._sys import locks


def test_a_lock_on_the_host_gets_a_notice_only_in_a_writable_mount(own_sfw):
    path = own_sfw.folder("data") / "a.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("begin exclusive")
        assert f"{path} is locked on the host" in own_sfw("run", "--rw=.", "true").stderr
        assert own_sfw("run", "--rw=other", "true").stderr == ""
    assert own_sfw("run", "--rw=.", "true").stderr == ""


def test_a_lock_that_names_no_process_is_found(tmp_path):
    (tmp_path / "sub").mkdir()
    with open(tmp_path / "sub/file", "w") as file:
        assert list(locks.locked_files([str(tmp_path)])) == []
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, struct.pack("hhqqi", fcntl.F_WRLCK, 0, 0, 0, 0))
        assert list(locks.locked_files([str(tmp_path)])) == [file.name]


def test_a_second_writer_gets_a_notice(own_sfw):
    start = ["run", "-d", "--id=first", "--rw=sub", "sleep", "99"]
    assert own_sfw(*start).stderr == own_sfw(*start).stderr == ""
    notice = f"another sandbox can write {own_sfw.project}/sub too"
    assert notice in own_sfw.report("--rw=.", "true")["hints"][0]
    assert notice in own_sfw("run", "-d", "--rw=sub", "true").stderr
    assert own_sfw("run", "--rw=subtle", "true").stderr == ""
    own_sfw("rm", "--force", "first")
    assert own_sfw("run", "--rw=.", "true").stderr == ""
