"""`apply` and `--continue` keep the times that build tools go by."""

import subprocess
import time
from types import SimpleNamespace

import pytest

import sfw_sandbox as sfw
from sfw_sandbox._cow.baseline import Baseline
from sfw_sandbox._cow.hosttree import HostTree

LOOK = "find . -mindepth 1 | sort | xargs stat -c '%n %.9Y'"


def inside(script, **settings):
    config = sfw.Config(**settings or {"cow": True})
    return sfw.run(["sh", "-ec", script], config, text=True, check=True)


def host(script):
    return subprocess.check_output(["sh", "-ec", script], text=True)


def test_every_path_gets_the_time_that_the_run_gave_it(project):
    host("mkdir old; echo 1 | tee touched older equal old/edited; touch -d 2010-01-01 * old/*")
    making = """touch touched; touch -d 2001-01-01 older; echo 1 >equal; echo 2 >old/edited
        mkdir new; echo 1 >new/a; ln new/a twin; ln -s twin link; touch -h -d 2002-01-01 link
        touch -d 2003-01-01 new; touch -d 2099-01-01 future; touch -d @0 epoch"""
    seen = inside(f"{making}; {LOOK}").stdout
    assert inside(LOOK, continue_=True).stdout == seen
    assert sfw.Changes().to_dict()["touched"] == ["equal", "older", "touched"]
    sfw.Changes().apply(["twin"])
    assert host("stat -c '%n %.9Y' ./twin") in seen
    sfw.Changes().apply()
    assert host(LOOK) == seen


@pytest.mark.parametrize("meanwhile", ["true", "echo 3 >other; make -s"])
def test_make_decides_rightly_whatever_the_host_built_meanwhile(project, meanwhile):
    (project / "Makefile").write_text("out: in other\n\tcat in other >out\n")
    host("echo 1 | tee in other; git init -q; git add .; make -s")
    seen = inside("echo 2 >in; stat -c %.9Y in").stdout
    host(meanwhile)
    sfw.Changes().apply()
    assert (host("stat -c %.9Y in") == seen) == (meanwhile == "true")
    assert host("make -s; head -1 out; make -q") == "2\n"


def test_a_run_that_only_touched_files_leaves_no_set_but_its_times(project):
    host("touch -d 2010-01-01 a later excluded")
    result = inside("touch -d 2020-01-01 *")
    assert (result.changes, sfw.ps()) == (None, [])
    host("touch -d 2021-01-01 later")
    sfw.Changes().apply(exclude=["excluded"])
    assert host("for f in a later excluded; do date -r $f +%Y; done") == "2020\n2021\n2010\n"


def test_a_time_that_apply_set_is_no_conflict_for_a_live_sandbox(project):
    host("touch -d 2010-01-01 a")
    with sfw.Sandbox(sfw.Config(cow=True)) as box:
        for script in ("touch a b", "echo 1 >a"):
            box.run(["sh", "-c", script])
            sfw.Changes().apply()
    assert (project / "a").read_text() == "1\n"


def test_a_time_in_whole_seconds_from_just_before_the_run_may_be_an_edit(project):
    second = time.time_ns() // 10**9 * 10**9
    baseline = Baseline(HostTree.open(str(project), None), time.time_ns())
    baseline.close()
    times = (second, second - 1, second - 3 * 10**9)
    found = [baseline.is_untouched(SimpleNamespace(st_ctime_ns=each)) for each in times]
    assert found == [False, True, True]
