import json
import sys
import time

import pytest

import sfw_sandbox as sfw

LOOK = """import os, random, sys
def main():
    was = getattr(sys, "mark", None), os.path.exists("/tmp/mark"), os.environ.get("A")
    sys.mark = open("/tmp/mark", "w")
    numbers = random.random(), sys.modules["numpy.random"].random()
    return sys.modules["slow"].PID == os.getppid(), was, sys.stdin.read(), os.getcwd(), numbers
"""


def test_each_job_is_a_fresh_fork(project):
    (project / "slow.py").write_text("import os, random, numpy.random\nPID = os.getpid()")
    config = sfw.Config(cwd=True, limits=sfw.Limits(total_memory_mib=512))
    with sfw.Pool(config, 1, reuse=10, preload=["slow"]) as pool:
        first = pool.run_code(LOOK, env={"A": "a"}, input="in", files={"f": ""})
        assert pool.run(["true"]).ok
        second = pool.run_code(LOOK)
        assert first.id == second.id
        assert first.value[:3] == [True, [None, False, "a"], "in"]
        assert second.value[:3] == [True, [None, False, None], ""]
        assert first.value[3] != second.value[3]
        assert not set(first.value[4]) & set(second.value[4])
        stuck = pool.run_code("import time\ntime.sleep(99)", timeout=0.5, text=True)
        assert (stuck.status, "line 2" in stuck.stderr) == ("timeout", True)
        many = "files = [open('/dev/null') for _ in range(30)]"
        assert not pool.run_code(many, limits={"max_open_files": 20}).ok
        assert pool.run_code(many).id == first.id
        # Python reads this one only as it starts.
        assert pool.run_code(LOOK, env={"PYTHONHASHSEED": "1"}).value[0] is False


@pytest.mark.parametrize(
    "mischief",
    [
        "os.kill(os.getppid(), 9)",
        "os.kill(os.getppid(), 19)",
        "import resource; resource.prlimit(os.getppid(), resource.RLIMIT_NOFILE, (9, 9))",
        "assert libc.shmget(7, 9, 0o1600) >= 0",
        "assert libc.semget(7, 1, 0o1600) >= 0",
        "assert libc.msgget(7, 0o1600) >= 0",
        "assert libc.mq_open(b'/q', os.O_CREAT, 0o600, None) >= 0",
    ],
)
def test_a_job_leaves_nothing_for_the_next(project, mischief):
    look = """import ctypes, os
libc, files = ctypes.CDLL(None), [open("/dev/null") for _ in range(20)]
assert libc.shmget(7, 0, 0) == libc.semget(7, 0, 0) == libc.msgget(7, 0) == libc.mq_open(b"/q", 0)
"""
    with sfw.Pool(size=1, reuse=10, preload=["ctypes"]) as pool:
        assert pool.run_code(look).id == pool.run_code(look + mischief, check=True).id
        assert pool.run_code(look).ok


SPOIL = """import os, resource, time
def parent(pid):
    return int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
def forks():
    pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
    return [pid for pid in pids if pid != os.getpid() and parent(pid) > 1]
while not forks():
    time.sleep(0.02)
(fork,) = forks()
"""


@pytest.mark.parametrize(
    "harm",
    ["", "os.kill(fork, 9)", "os.kill(fork, 19)", "resource.prlimit(fork, 7, (9, 9))"],
)
def test_a_command_cannot_spoil_the_fork_that_waits_for_the_next_snippet(project, harm):
    look = "import os, sys; assert os.getppid() > 1; [open('/dev/null') for _ in range(20)]\n"
    config = sfw.Config(cwd=False, limits=sfw.Limits(total_memory_mib=512))
    with sfw.Pool(config, size=1, reuse=20) as pool:
        pool.run_code("")
        first = pool.run_code(look, check=True)
        for _ in range(2):
            pool.run(["/usr/bin/python3", "-c", SPOIL + harm], timeout=20, check=True)
            assert pool.run_code(look, check=True).id == first.id
            with_file = pool.run_code(look + "sys.exit(int(open('f').read()))", files={"f": "7"})
            assert with_file.exit_code == 7


def test_a_single_use_sandbox(project):
    code = "import sys; print('decimal' in sys.modules)"
    with sfw.Pool(
        sfw.Config(cwd=False, limits=sfw.Limits(total_memory_mib=256)), 1, preload=["decimal"]
    ) as pool:
        first, second = pool.run_code(code), pool.run_code(code)
        assert (first.stdout, second.stdout, first.id != second.id) == (b"True\n", b"True\n", True)
        own = pool.run_code("import json; print(json.a)", files={"json.py": "a = 1"})
        assert own.stdout == b"1\n"
        assert b"-c\0#" not in pool.run(["sh", "-c", "cat /proc/[0-9]*/cmdline"]).stdout


def test_in_a_batch(own_sfw):
    line = json.dumps({"code": "import sys; print('decimal' in sys.modules)"})
    python = f"--python={sys.executable}"
    assert (
        own_sfw.json("batch", "-j1", python, "--preload=decimal", input=line)["stdout"] == "True\n"
    )
    failed = own_sfw.json("batch", "-j1", "--preload=absent", input=line)
    assert "No module named 'absent'" in failed["message"]


@pytest.mark.parametrize("reuse", [1, 10])
def test_a_preloaded_module_is_never_out_of_date(project, reuse):
    def value(**keywords):
        pool.wait_ready()
        code = "import lib, os\ndef main(): return lib.V, lib.AT < float(os.environ['NOW'])"
        env = {"NOW": str(time.time()), **keywords.pop("env", {})}
        return pool.run_code(code, env=env, check=True, **keywords).value

    (project / "lib.py").write_text(
        "import os, time\nfrom inner import V\nAT, V = time.time(), os.environ.get('V', V)"
    )
    (project / "inner.py").write_text("V = 1")
    config = sfw.Config(workdir=".", mounts=[sfw.Mount(".", writable=True)])
    with sfw.Pool(config, 1, reuse=reuse, preload=["lib"]) as pool:
        (project / "unrelated.py").touch()
        assert value() == [1, True]
        assert value(env={"V": "set"})[0] == "set"
        assert value(files={"inner.py": "V = 'own'"})[0] == "own"
        pool.wait_ready()
        (project / "inner.py").write_text("V = 2")
        assert value()[0] == 2
        pool.wait_ready()
        (project / "inner").mkdir()
        (project / "inner/__init__.py").write_text("V = 3")
        assert value()[0] == 3
        pool.wait_ready()
        (project / "inner/__init__.py").unlink()
        assert value()[0] == 2
        pool.wait_ready()
        (project / "re.py").write_text("V = 4")
        assert pool.run_code("import re; print(re.V)").stdout == b"4\n"


def test_an_edit_during_the_import_counts(project):
    lib = project / "lib.py"
    lib.write_text("V = 1\nopen(__file__, 'w').write('V = 2')")
    config = sfw.Config(workdir=".", mounts=[sfw.Mount(".", writable=True)])
    with sfw.Pool(config, 1, preload=["lib"]) as pool:
        pool.wait_ready()
        assert pool.run_code("import lib; print(lib.V)").stdout == b"2\n"
