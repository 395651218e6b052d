"""The server, driven by the SDK's own client."""

import asyncio
import base64
import re

import pytest
from agents import connected
from harness import assert_refused, eventually, role


def test_an_agent_edits_and_tests_and_the_person_applies(own_sfw):
    sfw = own_sfw
    sfw.write("a.py", "N = 1\n")
    sfw.write("long", "".join(f"{n}\n" for n in range(1, 1001)))
    sfw.write("binary", b"\0\1")

    async def story():
        async with connected(sfw) as (client, call):
            tools = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
            reading = {name for name, hints in tools.items() if hints.read_only_hint}
            assert reading == {"read_file", "list_files", "job_output", "show_changes"}
            assert sum(hints.destructive_hint for hints in tools.values()) == 7
            await call("write_file", path="a.py", content="N = 2\n")
            assert await call("read_file", path="a.py") == "1\tN = 2"
            part = await call("read_file", path="long", offset=9, limit=2)
            assert part == "9\t9\n10\t10\n[Lines 9 to 10 of 1,000; go on with offset=11]"
            assert (await call("read_file", path="binary")).startswith("Binary file")
            assert "ERROR missing: No such file" in await call("read_file", path="missing")
            await call("run_command", command="truncate -s 65M /tmp/large")
            assert "ERROR It is over 64 MiB" in await call("read_file", path="/tmp/large")
            assert "binary 2\n" in await call("list_files")
            await call("run_code", code="from a import N")
            assert await call("run_code", code="print(1); N") == "Done.\n[stdout]\n1\n[value]\n2"
            plot = {"code": "import matplotlib.pyplot as plt; plt.plot([N]); plt.show()"}
            image = (await client.call_tool("run_code", plot)).content[-1]
            assert base64.b64decode(image.data).startswith(b"\x89PNG")
            assert "ERROR Compiling failed" in await call("run_code", code="?", lang="c")
            long = await call("run_command", command="seq 99999; exit 3")
            assert re.fullmatch(
                r"(?s)ERROR Exit code 3.\n.stdout.\n1\n.*572,888 bytes cut.*\n99999", long
            )
            assert "-N = 1\n+N = 2" in await call("show_changes")
            await call("run_command", command="mkdir -p " + "d/" * 210)
            assert "ERROR a reset now would lose" in await call("reset")
            await call("run_command", command="rm -r d")
            assert "were kept" in await call("reset")
            assert "NameError" in await call("run_code", code="N")
            await call("run_command", command="rm binary")

    asyncio.run(story())
    assert (sfw.project / "a.py").read_text() == "N = 1\n"
    assert sfw("apply").returncode == 0
    assert ((sfw.project / "a.py").read_text(), (sfw.project / "binary").exists()) == (
        "N = 2\n",
        False,
    )


def test_jobs_cancelling_and_the_persons_limits(own_sfw):
    own_sfw("run", "-d", "--id=theirs", "--", "echo", "private")
    count = "pgrep -cx sleep"

    async def story():
        async with connected(own_sfw, "-t5", mode="legacy") as (_, call):
            endless = asyncio.create_task(call("run_command", command="sleep 99", timeout=999))
            started = await call(
                "run_command", command="echo a >&2; tail -f /dev/null", background=True
            )
            job_id = re.search(r"job-\w+", started)[0]
            assert "from byte 0 to 2:\na" in await call("job_output", job_id=job_id, wait=1)
            assert "No new output" in await call("job_output", job_id=job_id)
            assert await call("job_kill", job_id=job_id) == "Ended by signal 15."
            assert "ERROR there is no such job" in await call("job_output", job_id="theirs")
            assert (await endless).startswith("ERROR Timed out")
        async with connected(own_sfw) as (_, call):
            cancelled = asyncio.create_task(call("run_command", command="sleep 999"))
            while not (await call("run_command", command=count)).endswith("1"):
                pass
            cancelled.cancel()
            while not (await call("run_command", command=count)).endswith("0"):
                pass

    asyncio.run(asyncio.wait_for(story(), 90))
    eventually(lambda: [entry["id"] for entry in own_sfw.json("ps", "--json")] == ["theirs"])


@pytest.mark.parametrize("victim", ["boot", "sfw_sandbox._daemon.supervisor"])
def test_a_sandbox_that_dies_is_replaced_with_its_changes(own_sfw, victim):
    own_sfw.write("old")

    async def story():
        async with connected(own_sfw, "--id=dev") as (_, call):
            started = await call("run_command", command="sleep 1; mv old new", background=True)
            await call("job_output", job_id=re.search(r"job-\w+", started)[0], wait=60)
            eventually(
                lambda: len([p for p in own_sfw.processes() if victim in p.info["cmdline"]]) == 1
            )
            role(own_sfw.processes(), victim).kill()
            eventually(lambda: own_sfw.json("status", "--json", "dev")["status"] != "running")
            reply = await call("list_files")
            assert ("a new one was started" in reply, reply.splitlines()[-1]) == (True, "new 0")
            assert await call("list_files") == "new 0"

    asyncio.run(story())
    assert own_sfw("apply").returncode == 0
    assert [path.name for path in own_sfw.project.iterdir()] == ["new"]


def test_the_persons_edit_strands_no_work_and_a_review_outlasts_the_sandbox(own_sfw):
    own_sfw.write("both", "old")

    def apply_on_a_terminal():
        return own_sfw.bash("script -qec 'sfw-sandbox apply' /dev/null").stdout

    async def story():
        async with connected(own_sfw, "--id=dev") as (_, call):
            own_sfw("diff")
            await call("reset")
            await call("run_command", command="echo model | tee both own")
            own_sfw.write("both", "person")
            assert "ERROR nothing was reset" in await call("reset")
            assert await call("read_file", path="both") == "1\tmodel"
            assert "diff dev-2" in await call("reset", take_users_files=True)
            assert (await call("run_command", command="cat both own")).endswith("personmodel")
            await call("write_file", path="both", content="again")
            own_sfw.write("both", "later")
            own_sfw("kill", "-sKILL", "dev-3")
            own_sfw("wait", "dev-3")
            assert (await call("run_command", command="cat both own")).endswith("latermodel")
            assert "since the last diff" in apply_on_a_terminal()

    asyncio.run(story())
    own_sfw("diff")
    assert "Applied 1 change" in apply_on_a_terminal()
    assert own_sfw.json("prune", "--json")["kept"] == ["dev-2", "dev-3"]
    assert "+model" in own_sfw("diff", "dev-2", "--only=both").stdout


def test_the_policy_is_the_persons(own_sfw):
    def mode(*flags, **options):
        facts = own_sfw.json("mcp", "--dry-run", "--json", *flags, **options)
        return {m["destination"]: m["mode"] for m in facts["mounts"]}.get(str(own_sfw.project))

    assert [mode(), mode("--no-cow"), mode("--rw=."), mode(cwd="/")] == ["cow", "ro", "rw", None]
    assert_refused(own_sfw("mcp", "--ro=missing"), "missing")
    done = own_sfw("mcp", input="not JSON\n")
    assert done.returncode == 0
    assert all(line.startswith('{"jsonrpc"') for line in done.stdout.splitlines())
