import base64
import io
import json
import signal
import subprocess
import sys

import psutil
import pytest
from harness import assert_refused, eventually

from sfw_sandbox._serve import batch

JOBS = [
    {
        "id": "a",
        "argv": ["sh", "-c", "cat; echo $A; printf '\\377' >&2"],
        "stdin": "in",
        "env": {"A": "1"},
    },
    {
        "id": 2,
        "code": "def main(n): return open('d/f').read() * n",
        "args": {"n": 2},
        "files": {"d/f": "x"},
    },
    {
        "id": "c",
        "argv": ["./run"],
        "files": [{"path": "run", "content": "echo ran", "executable": True}],
    },
    {"id": "d", "code": "for (;;);", "lang": "nodejs", "timeout": "500ms"},
    {"id": "e", "argv": ["cat", "project-file"]},
]


def lines(jobs):
    return "".join(json.dumps(job) + "\n" for job in jobs)


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


def check_answers(answers):
    assert [answer["id"] for answer in answers] == ["a", 2, "c", "d", "e"]
    assert (answers[0]["stdout"], answers[0]["stderr_b64"]) == ("in1\n", "/w==")
    assert (answers[1]["value"], answers[2]["stdout"]) == ("xx", "ran\n")
    assert (answers[3]["status"], answers[4]["stdout"]) == ("timeout", "here")


@pytest.mark.parametrize("reuse", ["1", "10"])
def test_results_come_in_input_order(sfw, reuse):
    sfw.write("project-file", "here")
    sfw.write("jobs", "\ufeff" + lines(JOBS).replace("\n", "\r\n\r\n"))
    done = sfw("batch", "jobs", "-j2", "--reuse", reuse)
    assert (done.returncode, done.stderr) == (0, "")
    check_answers(parse(done.stdout))


@pytest.mark.parametrize("width", [1, 2])
def test_no_more_jobs_run_at_once_than_asked(own_sfw, width):
    own_sfw.write("running/.keep", "")
    script = "touch running/$0; sleep 1; ls running | wc -l; rm running/$0"
    jobs = lines({"argv": ["sh", "-c", script, str(n)]} for n in range(3))
    done = own_sfw("batch", f"-j{width}", "--rw", "running", input=jobs)
    assert max(int(answer["stdout"]) for answer in parse(done.stdout)) == width


def test_a_bad_line_is_answered_and_the_rest_go_on(own_sfw):
    bad = [
        "{",
        "[]",
        "{}",
        "\udcff",
        "[" * 99999,
        '{"argv": "ls"}',
        '{"argv": [1]}',
        '{"code": "", "lang": "cobol"}',
    ]
    bad += [
        json.dumps({"argv": ["true"], **extra})
        for extra in ({"tmeout": 1}, {"timeout": -1}, {"env": {"A": 1}}, {"stdin_b64": "?"})
        + ({"files": {"../a": ""}}, {"files": {"/usr/a": ""}}, {"files": [1]}, {"code": ""})
    ]
    *errors, last = parse(own_sfw("batch", input="\n".join([*bad, '{"argv": ["true"]}'])).stdout)
    assert [(error["status"], error["message"].split(":")[0]) for error in errors] == [
        ("error", f"line {number + 1}") for number in range(len(bad))
    ]
    assert not [error for error in errors if "Error(" in error["message"]]
    assert last["exit_code"] == 0


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_oversized_line_is_skipped_whole(monkeypatch, encoding):
    monkeypatch.setattr(batch, "LONGEST_LINE", 10)
    source = io.BufferedReader(io.BytesIO(f"a\n{'x' * 50}\n\nb".encode(encoding)))
    first, (number, refusal), last = batch.read_lines(source)
    assert (first, number, last) == ((1, b"a"), 2, (4, b"b"))
    assert "is over" in str(refusal)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_a_line_that_is_not_text_is_refused_not_garbled(own_sfw, encoding):
    jobs = '{"argv": ["echo", "\ud800"]}\n{"code": "\\ud800"}\n{"argv": ["echo", "é"]}\n'
    own_sfw.write("jobs", jobs.encode(encoding, "surrogatepass") + b"\xeb")
    raw, escaped, good, cut = parse(own_sfw("batch", "jobs").stdout)
    assert good["stdout"] == "é\n"
    for answer in (raw, escaped, cut):
        assert answer["status"] == "error" and "UTF-8" in answer["message"]


def test_a_100_mib_file(own_sfw):
    files = {"a": {"content_b64": base64.b64encode(bytes(100 << 20)).decode()}}
    answer = own_sfw.json("batch", input=lines([{"argv": ["wc", "-c", "a"], "files": files}]))
    assert answer["stdout"] == f"{100 << 20} a\n"


@pytest.mark.parametrize("flags", [[], ["--unordered"]])
def test_it_answers_at_once_and_ctrl_c_keeps_the_results(own_sfw, flags):
    with own_sfw.start("batch", "-j2", "--rw=.", *flags, stdin=subprocess.PIPE, bufsize=0) as run:
        run.stdin.write(b'{"id": 1, "argv": ["true"]}\n')
        assert json.loads(run.stdout.readline())["id"] == 1
        jobs = [["sleep", "600"], ["true"], ["sh", "-c", "touch third; sleep 600"]]
        run.stdin.write(lines({"id": n, "argv": argv} for n, argv in enumerate(jobs, 2)).encode())
        eventually((own_sfw.project / "third").exists)
        if flags:
            assert json.loads(run.stdout.readline())["id"] == 3
        run.send_signal(signal.SIGINT)
        assert [answer["id"] for answer in parse(run.stdout.read())] == ([] if flags else [3])
        assert (run.wait(), run.stderr.read()) == (130, b"")


def test_progress_shows_on_a_terminal(own_sfw):
    own_sfw.write("jobs", lines([{"argv": ["sleep", "0.3"]}] * 2))
    shell = own_sfw.terminal()
    shell.sendline("sfw-sandbox batch -j1 jobs >out")
    shell.expect_exact("Jobs")
    shell.expect_exact("host> ")
    shell.close(force=True)
    assert len(parse((own_sfw.project / "out").read_text())) == 2


class Cluster:
    """A scheduler that cannot import our package, and the workers that a test starts."""

    def __init__(self, sfw):
        self.sfw, self.processes = sfw, []
        self.file = sfw.base / "scheduler.json"

    def start(self, role, *flags):
        barred = "import sys; sys.modules['sfw_sandbox'] = None\n" * (role == "scheduler")
        program = f"{barred}from distributed.cli.dask_{role} import main; main()"
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        words = [sys.executable, "-c", program, *local, f"--scheduler-file={self.file}", *flags]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.processes.append(self.sfw.popen(words, cwd=self.sfw.base, **quiet))
        return self.processes[-1]

    def worker(self, threads=1):
        return self.start("worker", f"--nthreads={threads}", "--no-nanny")

    @property
    def address(self):
        written = eventually(lambda: self.file.exists() and self.file.read_text(), 60)
        return json.loads(written)["address"]


@pytest.fixture
def cluster(own_sfw):
    cluster = Cluster(own_sfw)
    cluster.scheduler = cluster.start("scheduler", "--port=0")
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


def test_a_dask_cluster_with_a_worker_killed_midway(own_sfw, cluster):
    own_sfw.write("project-file", "here")
    doomed, _ = cluster.worker(), cluster.worker()
    extra = [{"id": n, "argv": ["sh", "-c", f"sleep 0.3; echo {n}"]} for n in range(10, 14)]
    judged = {"code": "int main() { for (volatile int i;; i = 1); }", "lang": "cpp"}
    judged |= {"limits": {"timeout": 0.3}, "fetch": ["main"]}
    preloaded = {"code": "import sys; print('decimal' in sys.modules)"}
    own_sfw.write("jobs", lines([*JOBS, *extra, judged, preloaded]))
    with own_sfw.start("batch", "jobs", "--preload=decimal", "--scheduler", cluster.address) as run:
        first = run.stdout.readline()
        eventually(psutil.Process(doomed.pid).children)
        doomed.kill()
        answers = parse(first + run.stdout.read())
    assert run.returncode == 0
    check_answers(answers[:5])
    assert [int(answer["stdout"]) for answer in answers[5:-2]] == list(range(10, 14))
    assert (answers[-2]["status"], answers[-2]["files"]["main"]["executable"]) == ("timeout", True)
    assert answers[-1]["stdout"] == "True\n"
    eventually(lambda: not own_sfw.processes())


def test_a_cluster_that_starts_empty_grows_and_loses_its_scheduler(own_sfw, cluster):
    shared = own_sfw.folder("shared")
    waiting = [{"id": n, "argv": ["sh", "-c", f"touch /s/{n}; sleep 99"]} for n in range(1, 30)]
    own_sfw.write("jobs", lines([{"id": 0, "argv": ["true"]}, *waiting]))
    flags = (f"--rw={shared}:/s", "--scheduler", cluster.address)
    with own_sfw.start("batch", "jobs", *flags, stderr=subprocess.PIPE) as run:
        try:
            assert b"has no workers" in run.stderr.readline()
            cluster.worker(threads=9)  # One more than an empty cluster is given jobs for.
            eventually(lambda: len(list(shared.iterdir())) == 9, 90)
            first = run.stdout.readline()
        finally:
            cluster.scheduler.kill()
        answers = parse(first + run.stdout.read())
        said = run.stderr.read().decode()
    assert (run.returncode, "was lost" in said, said.count("\n")) == (0, True, 1), said
    assert [answer["id"] for answer in answers] == list(range(30))
    assert answers[0]["exit_code"] == 0
    assert all("was lost" in answer["message"] for answer in answers[1:])


def test_bad_options(own_sfw):
    assert_refused(own_sfw("batch", "missing"), "missing")
    assert_refused(own_sfw("batch", "-j0"), "--jobs")
    assert_refused(own_sfw("batch", "--ro=missing"), "missing")


def test_text_survives_an_ascii_locale(own_sfw):
    ascii_only = {"LANG": "C", "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    job = {"argv": ["sh", "-c", "echo é $A ${PWD##*/}"], "env": {"A": "ü"}}
    answer = own_sfw.json("batch", input=lines([job]), env=ascii_only, cwd=own_sfw.folder("ß"))
    assert answer["stdout"] == "é ü ß\n"
