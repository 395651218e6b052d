"""The tools, used as a model uses them."""

import asyncio
import base64
import re
import sys

import pytest
from agents import connected

from sfw_sandbox import SandboxError
from sfw_sandbox._serve.mcp.textfiles import Edit

GIF = b"GIF89a\1\0\1\0\0\0\0;"
# The same server, which gives a call 2 s and not 50.
IMPATIENT = """
from sfw_sandbox._serve.mcp import server
from sfw_sandbox.__main__ import main
server._CALL_PATIENCE, server._BETWEEN_REPORTS = 2, 1
main()
"""


def edited(data, old, new, **options):
    return Edit(old, new, **{"replaces_all": False, "largest": 99} | options)(data)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_edit_keeps_the_files_encoding_and_line_endings(encoding, end):
    def saved(text):
        return ("\ufeff" + text).replace("\n", end).encode(encoding)

    assert edited(saved("é\nb\nc"), "é\nb", "x\ny") == saved("x\ny\nc")
    assert edited(saved("a\nb\nc"), "b", "b\nb") == saved("a\nb\nb\nc")
    assert edited(saved("a\nb\nc"), "c", "c\nd") == saved("a\nb\nc\nd")


def test_an_edit_changes_only_what_it_names():
    assert edited(b"caf\xe9\na\r\nb\n", "b", "c\nd") == b"caf\xe9\na\r\nc\nd\n"
    assert edited(b"a\r\nb\r\n", "\r\n", "\n", replaces_all=True) == b"a\nb\n"
    for old, new, options, cause in (
        ("aa", "b", {}, "more than once, first on lines 2 and 2"),
        ("b", "c", {}, "not in the file"),
        ("", "c", {}, "is empty"),
        ("a", "b" * 40, {"replaces_all": True}, "too large"),
    ):
        with pytest.raises(SandboxError, match=cause):
            edited(b"\naaa", old, new, **options)


def test_files_directories_and_arguments(own_sfw):
    sfw = own_sfw
    sfw.write("src/run.sh", "echo a\necho a\n", 0o755)
    sfw.write("picture", GIF)

    async def story():
        async with connected(sfw, "-eEDITOR=vim") as (client, call):
            edit = {"path": "src/run.sh", "old": "echo a", "new": "pwd"}
            assert "ERROR old is in the file more than once" in await call("edit_file", **edit)
            assert await call("edit_file", **edit, all=True) == "Replaced 2 match(es), from line 1."
            assert (await call("run_command", command="./run.sh", cwd="src")).endswith("/src")
            assert re.match("(?s)ERROR.*gone", await call("run_command", command=":", cwd="gone"))
            refused = await call("run_command", command="touch ran", directory="src")
            assert refused.startswith("ERROR run_command has no argument directory")
            assert await call("list_files") == f"picture {len(GIF)}\nsrc/"
            await call("write_file", path="~/note", content="home")
            assert (await call("run_command", command="cat note", cwd="~")).endswith("home")
            image = (await client.call_tool("read_file", {"path": "picture"})).content[-1]
            assert (image.mime_type, base64.b64decode(image.data)) == ("image/gif", GIF)
            tools = (await client.list_tools()).tools
            assert {tool.input_schema["additionalProperties"] for tool in tools} == {False}
            script = (
                "git init -q; git config user.name a; git config user.email a@example.com;"
                "git config core.editor vim; git add .; git commit -qm first;"
                "seq 999 >a; git add a;"
                "script -qec 'git commit --amend && git show --no-color -- a' /dev/null | tail -1"
            )
            assert "+999" in await call("run_command", command=script, timeout=30)
            assert "Nobody is here" in await call("run_command", command="vim -n a", timeout=30)

    asyncio.run(story())


def test_cut_output_can_be_read_whole_and_a_job_takes_input(own_sfw):
    text = "".join(f"{n}é€\n" for n in range(5000))
    own_sfw.write("long", text)

    async def story():
        async with connected(own_sfw) as (_, call):
            started = await call("run_command", command="cat long", background=True)
            job_id = re.search(r"job-\w+", started)[0]
            for reply in (
                await call("run_command", command="cat long"),
                await call("run_code", code="print(open('long').read(), end='')"),
                await call("job_output", job_id=job_id, wait=30),
            ):
                cut = re.search(r'(?ms)^(0é.*)\n\[\.\.\. .*job_id="(.*)", offset=(\d+)', reply)
                whole, offset = cut[1], cut[3]
                while offset:
                    page = await call("job_output", job_id=cut[2], offset=int(offset))
                    found = re.fullmatch(r"(?s).*?:\n(.*?)(?:\n\[[^\n]*offset=(\d+)\])?", page)
                    whole, offset = whole + found[1], found[2]
                assert whole == text and "\ufffd" not in reply
            command = 'while read -r line; do echo "got $line"; done; echo end'
            started = await call("run_command", command=command, background=True)
            job_id = re.search(r"job-\w+", started)[0]
            replies = await call("job_input", job_id=job_id, text="one\n")
            replies += await call("job_input", job_id=job_id, text="two\n", close=True)
            replies += await call("job_output", job_id=job_id, wait=30)
            assert re.search("(?s)got one.*got two.*end", replies)
            assert "ERROR the job has ended" in await call("job_input", job_id=job_id, text="x")

    asyncio.run(story())


def test_a_long_call_reports_progress_and_goes_on_as_a_job(own_sfw):
    waits = "echo begun; until [ -e go ]; do sleep .1; done; echo over; exit 3"

    async def story():
        reports = []

        async def note(*report):
            reports.append(report)

        async with connected(own_sfw, launcher=[sys.executable, "-c", IMPATIENT]) as (client, call):
            arguments = {"command": "sleep 3", "timeout": 60}
            done = await client.call_tool("run_command", arguments, progress_callback=note)
            assert (done.content[-1].text, len(reports) >= 2) == ("Exit code 0.", True)
            calls = call("run_command", command=waits), call("run_code", code="x=1\nwhile 1: pass")
            command, cell = [re.search(r"job-\w+", r)[0] for r in await asyncio.gather(*calls)]
            assert "Running. Output" in await call("job_output", job_id=command, offset=0)
            assert await call("job_kill", job_id=cell) == "It was killed."
            own_sfw.write("go")
            while (reply := await call("job_output", job_id=command, wait=0.5)).startswith("Run"):
                pass
            assert reply == "ERROR Exit code 3.\n[stdout]\nbegun\nover"
            assert (await call("run_code", code="x", timeout=30)).endswith("[value]\n1")

    asyncio.run(story())


def test_edits_come_first_and_what_git_ignores_is_folded(own_sfw):
    sfw = own_sfw
    for name in ("src/deep/[id].py", "src/deep/i.py", "out/tracked"):
        sfw.write(name, "1\n")
    sfw.write(".gitignore", "build\nout\n*.o\n")
    sfw.bash("git init -q; git add -f .")
    work = (
        "mkdir build; seq 50 | tee $(seq -f build/%g 240) >/dev/null; seq 9999 >a.lock; touch a.o;"
        "echo wanted | tee -a src/deep/* out/tracked out/new"
    )

    async def story():
        async with connected(sfw) as (_, call):
            await call("run_command", command=work)
            shown = await call("show_changes")
            assert shown.splitlines()[1:6] == [
                *("changed out/tracked", "changed src/deep/[id].py", "changed src/deep/i.py"),
                "added a.lock",
                "Ignored by git or generated, and applied too: build (240), a.o (1), out/new (1)",
            ]
            assert shown.count("+wanted") == 3 and "No room for the patch of a.lock" in shown
            assert "+++ b/build/7\n" in await call("show_changes", path="build/7")
            assert "+1\n+2\n" in await call("show_changes", path="./a.lock")
            for path in ("src/deep/[id].py", "~/project/src/deep/i.py"):
                assert (await call("show_changes", path=path)).startswith("1 change")

    asyncio.run(story())
