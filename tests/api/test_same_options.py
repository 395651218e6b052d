"""`run` and `run_code` take the same keywords, with the same meaning, in every form."""

import asyncio
import inspect
import os
import typing

import pytest
import typing_extensions
from harness import processes_of

import sfw_sandbox as sfw
from sfw_sandbox import aio
from sfw_sandbox._api import calls

SHARED = {"input", "env", "workdir", "timeout", "files", "check", "text", "on_stdout", "on_stderr"}
SHARED |= {"user", "keep_last"}
SHARED |= {"limits", "fetch", "on_max_output"}
LOOK = """
import os, sys
print(sys.stdin.read(), os.environ["A"], open("a").read())
print("err", file=sys.stderr)
"""


@pytest.fixture(params=["top", "Sandbox", "Pool", "aio", "aio.Sandbox", "aio.Pool"])
def call(request, project):
    """Runs Python source, as a command or as a snippet, in one of the six forms."""
    kind = request.param.rpartition(".")[2]
    options = {"size": 1} if kind == "Pool" else {}

    async def in_asyncio(verb, what, keywords):
        if kind == "aio":
            return await getattr(aio, verb)(what, **keywords)
        async with getattr(aio, kind)(**options) as holder:
            return await getattr(holder, verb)(what, **keywords)

    def run(verb, source, **keywords):
        what = ["python3", "-c", source] if verb == "run" else source
        if request.param.startswith("aio"):
            return asyncio.run(in_asyncio(verb, what, keywords))
        if kind == "top":
            return getattr(sfw, verb)(what, **keywords)
        with getattr(sfw, kind)(**options) as holder:
            return getattr(holder, verb)(what, **keywords)

    return run


@pytest.mark.parametrize(
    ("verb", "own"),
    [
        ("run", set()),
        ("run_code", {"lang", "args", "interpreter", "artifacts", "mode", "compile_limits"}),
    ],
)
def test_the_keywords_are_the_same(verb, own):
    for holder in (sfw, sfw.Sandbox, sfw.Pool, aio, aio.Sandbox, aio.Pool):
        call = getattr(holder, verb)
        annotation = inspect.signature(call).parameters["keywords"].annotation
        (keywords,) = typing.get_args(eval(annotation, vars(typing_extensions) | vars(calls)))
        assert set(keywords.__annotations__) == SHARED | own


@pytest.mark.parametrize("verb", ["run", "run_code"])
def test_they_mean_the_same(call, verb):
    out, err = [], []
    keywords = {
        "input": "in",
        "env": {"A": "env"},
        "on_stdout": out.append,
        "on_stderr": err.append,
    }
    own = {"limits": sfw.Limits(max_open_files=50), "fetch": ["a"]}
    result = call(verb, LOOK, files={"a": "file"}, timeout=77, text=True, **own, **keywords)
    assert (result.limits.max_open_files, result.files) == (50, {"a": b"file"})
    assert (result.stdout, result.limits.timeout) == ("in env file\n", 77)
    assert (b"".join(out), b"".join(err)) == (b"in env file\n", b"err\n")
    with pytest.raises(sfw.CommandError) as failure:
        call(verb, LOOK + "exit(3)", files={"/tmp/a": "x"}, workdir="/tmp", check=True, **keywords)
    assert failure.value.result.stdout == b"in env x\n"


def test_a_snippet_that_starts_elsewhere_still_gives_its_value(project):
    code = {
        "python": "import os\ndef main(): return os.getcwd()",
        "js": "main = () => process.cwd()",
    }
    for lang, source in code.items():
        assert sfw.run_code(source, lang=lang, workdir="/usr").value == "/usr"


def test_a_sandbox_keeps_no_jobs_private_directory(project):
    with sfw.Sandbox() as box:
        box.run(["cat", "a"], files={"a": "x"}, check=True)
        box.run_code("pass", check=True)
        box.run(["sh", "-c", "mkdir -p d/e; chmod 500 d/e d"], files={"a": "x"}, check=True)
        assert box.run(["sh", "-c", "ls -d /tmp/job-*"]).stdout == b""
        assert box.run(["true"], timeout="none").limits.timeout is None


def test_an_async_callback_is_awaited_in_order(project):
    seen = []

    async def slowly(chunk):
        await asyncio.sleep(0.1 if not seen else 0)
        seen.append(chunk)

    asyncio.run(aio.run(["seq", "20000"], on_stdout=slowly))
    assert b"".join(seen).split() == [b"%d" % n for n in range(1, 20001)]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_callbacks_exception_ends_the_job_and_reaches_the_caller(project, state, is_async):
    def fail(chunk):
        raise PermissionError("ours")

    async def fail_later(chunk):
        await asyncio.sleep(0)
        fail(chunk)

    job = aio.run(["sh", "-c", "echo; sleep 600"], on_stdout=fail_later if is_async else fail)
    with pytest.raises(PermissionError, match="ours"):
        asyncio.run(job)
    assert processes_of(state) == []


def test_planning_a_pool_does_not_block_the_loop(project):
    os.mkfifo(project / "env")

    async def story():
        # Planning waits for the pipe, which only this loop can fill.
        pool = aio.Pool(sfw.Config(env_files=["env"]), 1)
        waiting = pool.health()
        await asyncio.to_thread((project / "env").write_text, "A=1\n")
        async with pool:
            assert waiting.keys() == pool.health().keys()
            return await pool.run(["printenv", "A"])

    assert asyncio.run(story()).stdout == b"1\n"


def test_a_mistake_in_an_asyncio_pool_is_raised_on_entry(project):
    async def story():
        async with aio.Pool(sfw.Config(mounts=["missing"])):
            pass

    with pytest.raises(sfw.SandboxError, match="missing"):
        asyncio.run(story())


def test_an_asyncio_pool_takes_the_variables_of_its_making(project, monkeypatch):
    os.mkfifo(project / "env")

    async def story():
        monkeypatch.setenv("A", "then")
        pool = aio.Pool(sfw.Config(env=["A"], env_files=["env"]), 1)
        monkeypatch.setenv("A", "later")
        await asyncio.to_thread((project / "env").write_text, "")
        async with pool:
            return await pool.run(["printenv", "A"])

    assert asyncio.run(story()).stdout == b"then\n"


def test_a_callback_that_is_falsy_is_still_called(project):
    class Sink(list):
        __call__ = list.append

    blocking, awaited = Sink(), Sink()
    sfw.run(["echo"], on_stdout=blocking)
    asyncio.run(aio.run(["echo"], on_stdout=awaited))
    assert blocking == awaited == [b"\n"]


def test_a_notice_that_raises_starts_nothing(project, monkeypatch):
    monkeypatch.chdir(project.parent)  # The home directory is not mounted, which is a notice.
    with pytest.raises(ZeroDivisionError):
        asyncio.run(aio.start(["true"], on_notice=lambda notice: 1 / 0))
    assert sfw.ps() == []
    run = asyncio.run(aio.start(["true"], on_notice=lambda notice: None))
    assert sfw.Run(run.id).wait().ok


def test_a_snippet_in_a_sandbox_is_interrupted_whatever_stops_its_commands(project):
    code = "import time\ntry: time.sleep(99)\nfinally: print('tidied')"
    with sfw.Sandbox(sfw.Config(stop_signal="KILL", limits=sfw.Limits(timeout=600))) as box:
        assert box.run_code(code, timeout=2).stdout == b"tidied\n"


def test_a_timeout_that_is_left_out_or_none_is_the_default(project):
    async def in_asyncio():
        async with aio.Sandbox(config) as box:
            return await box.run(["true"]), await box.run_code("pass", timeout=None)

    # A sandbox's own timeout is its lifetime, and no default for its jobs.
    config = sfw.Config(limits=sfw.Limits(timeout=7200))
    with sfw.Sandbox(config) as box:
        blocking = box.run(["true"], timeout=None), box.run_code("pass")
    for results in (blocking, asyncio.run(in_asyncio())):
        assert [result.limits.timeout for result in results] == [1200, 30]
    assert sfw.run_code("pass").limits.timeout == 30


def test_a_missing_file_is_both_kinds_of_error(box):
    with pytest.raises(FileNotFoundError) as failure:
        box.files.read("/tmp/missing")
    assert isinstance(failure.value, sfw.SandboxError)
