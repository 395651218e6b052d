import asyncio
import contextlib
import json

import pytest
from hypothesis import given, strategies as st

import sfw_sandbox as sfw
from sfw_sandbox import aio
from sfw_sandbox._code.calls import REPLIES, Call
from sfw_sandbox._job.outputs import Budget


def test_three_turns_of_analysis_end_in_a_plot(project):
    (project / "mine.py").write_text("COLUMN = 'x'")

    async def story():
        async with aio.Sandbox(sfw.Config(cow=True)) as box, box.session() as session:
            await box.files.write("data.csv", "x\n1\n2\n")
            turns = (
                "import mine, pandas as pd\nframe = pd.read_csv('data.csv')\nframe",
                "frame[mine.COLUMN].sum()",
                "import matplotlib.pyplot as plt\nframe.plot(); plt.show()\nplt.plot([1]);",
            )
            return [await session.run(code, timeout=120, check=True) for code in turns]

    table, total, plots = asyncio.run(story())
    assert (table.has_value, table.display.split()) == (False, ["x", "0", "1", "1", "2"])
    assert [(a.mime_type, b"<table" in a.content) for a in table.artifacts] == [("text/html", True)]
    assert total.value == 3
    assert [a.content[:4] for a in plots.artifacts] == [b"\x89PNG"] * 2


def test_python(box):
    with box.session() as session:
        seen = []
        code = "import os, sys\na = 1\nprint(2); os.system('echo 3 >&2')\n[a, sys.stdin.read()]"
        result = session.run(code, on_stdout=seen.append)
        assert (result.value, result.stderr, b"".join(seen)) == ([1, ""], b"3\n", b"2\n")
        assert session.run("import asyncio\nawait asyncio.sleep(0, a + 1)").value == 2
        session.run("def f():\n    1 / 0")
        failed = session.run("\nf()", text=True)
        assert (failed.exit_code, failed.stdout, failed.stderr.count("File")) == (1, "", 2)
        assert "line 2, in f\n    1 / 0" in failed.stderr
        assert b"SyntaxError" in session.run("def (").stderr
        assert session.run("sys.exit(3)").exit_code == 3
        assert "--rw" in session.run("open('a', 'w')").hints[0]
        assert session.run("while True: print('x' * 999)").status == "output"
        cut = session.run("print('x' * 2_000_000); a", on_max_output="truncate")
        assert (cut.truncated, len(cut.stdout), cut.value) == (True, 1 << 20, 1)
        session.restart()
        assert b"NameError" in session.run("a").stderr
    with pytest.raises(sfw.SandboxError, match="closed"):
        session.run("1")


def test_javascript(box):
    with box.session("js") as session:
        code = "import { EOL as end } from 'os'\nconst a = await 1; console.log(a); ({ a, end })"
        result = session.run(code)
        assert (result.value, result.stdout) == ({"a": 1, "end": "\n"}, b"1\n"), result
        assert session.run("const a = 2; require('path').sep + a").value == "/2"
        shown = session.run("new Set([a])")
        assert (shown.has_value, shown.display) == (False, "Set(1) { 2 }")
        failed = session.run("\nnull.b", text=True)
        assert (failed.exit_code, "<call-4>:2" in failed.stderr) == (1, True), failed
        assert session.run('`\nimport "fmt"`').value == '\nimport "fmt"'
        assert session.run("(await Promise.all([import('path')]))[0].sep").value == "/"
        ticking = "for (;;) console.log(await new Promise((r) => setTimeout(r, 20)))"
        assert session.run(ticking, timeout=0.3).status == "timeout"
        assert session.run("await new Promise((r) => setTimeout(r, 200))").stdout == b""


@pytest.mark.parametrize(
    ("lang", "interruptible", "stubborn", "fatal"),
    [
        (
            "python",
            ["while True: pass", "import asyncio; await asyncio.sleep(99)"],
            "import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass",
            "import os; os._exit(4)",
        ),
        (
            "node",
            ["for (;;);", "await new Promise(() => {})"],
            "await 1; for (;;);",
            "process.exit(4)",
        ),
    ],
)
def test_a_timeout_keeps_the_variables_if_it_can(box, lang, interruptible, stubborn, fatal):
    with box.session(lang) as session:
        session.run("a = 1" + ("; import asyncio" if lang == "python" else ""))
        for code in interruptible:
            result = session.run(code, timeout=0.5)
            assert (result.status, result.restarted, session.run("a").value) == (
                "timeout",
                False,
                1,
            )
        result = session.run(stubborn, timeout=1)
        assert (result.status, result.restarted) == ("timeout", True)
        after = session.run("a")
        assert (after.exit_code, after.restarted) == (1, False)
        died = session.run(fatal)
        assert (died.exit_code, "variables are gone" in died.message) == (4, True)


def test_javascript_that_awaits_io_does_not_outlive_its_call(box):
    with box.session(lang="node") as session:
        waiting = "await new Promise((done) => require('net').createServer(done).listen(0))"
        result = session.run(waiting, timeout=0.5)
        assert (result.status, result.restarted) == ("timeout", True)


def test_cancelling_a_call_interrupts_it(project):
    async def story():
        async with aio.Sandbox() as box:
            session, began = await box.session(), asyncio.Event()
            code = "a = 1; print()\nwhile True: pass"
            task = asyncio.create_task(session.run(code, on_stdout=lambda chunk: began.set()))
            await began.wait()
            task.cancel()
            await asyncio.wait([task])
            return await session.run("a")

    assert asyncio.run(story()).value == 1


JSON = st.recursive(st.none() | st.integers() | st.sampled_from(["image/png", "AA=="]), st.lists)


@given(
    st.binary(),
    st.integers(1, 9),
    st.dictionaries(st.sampled_from(["exit_code", "display", "value", "artifacts"]), JSON) | JSON,
)
def test_any_output_in_any_pieces_and_any_reply(reached, output, size, reply):
    call = Call("", 1, Budget(None), {}, lambda: None)
    stream = output + b"\x1e" + json.loads(call.request)["end"].encode() + b"later"
    for start in range(0, len(stream), size):
        call.take(1, stream[start : start + size])
    assert call.data[1] == output + b"\x1e"
    call.take(REPLIES, json.dumps(reply).encode() + b"\n")
    with contextlib.suppress(ValueError):
        assert 0 <= call.reply()["exit_code"] < 256
        reached("a reply", reply)
