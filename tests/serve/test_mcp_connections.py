"""Work goes from one connection to the next, as with a client that connects for each call."""

import asyncio
import re

from agents import connected
from harness import eventually


async def once(sfw, tool, *flags, env=None, **arguments):
    async with connected(sfw, *flags, env=env) as (_, call):
        return await call(tool, **arguments)


def shell(sfw, command, *flags, **options):
    return asyncio.run(once(sfw, "run_command", *flags, command=command, **options))


def test_a_new_connection_goes_on_from_the_last_and_says_so(own_sfw):
    sfw = own_sfw
    sfw.write("f", "old\n")
    assert "earlier connection" not in shell(sfw, "echo new >f", "--id=dev")
    sfw.sh("echo other >g", "--cow")
    reply = shell(sfw, "cat f; ls; echo more >h", "--id=dev", "-m1g")
    assert "earlier connection" in reply and reply.endswith("new\nf")
    asyncio.run(once(sfw, "run_code", code="file = open('open', 'w'); file.write('flushed')"))
    assert shell(sfw, "cat open").endswith("flushed")
    assert shell(sfw, "cat f", "--no-continue").endswith("old")
    assert shell(sfw, "cat f h; echo last >f", "--from=dev-2").endswith("new\nmore")
    assert shell(sfw, "cat f", "--from=dev-2").endswith("last")
    assert sfw("apply").returncode == 0
    assert (sfw.project / "f").read_text() == "last\n"
    sfw.write("f", "mine\n")
    assert shell(sfw, "cat f") == "Exit code 0.\n[stdout]\nmine"


def test_the_persons_conflicting_edit_wins_and_the_models_is_kept(own_sfw):
    own_sfw.write("both", "old\n")
    shell(own_sfw, "echo model | tee both own", "--id=first")
    own_sfw.write("both", "person\n")
    reply = shell(own_sfw, "cat both own")
    assert "diff first" in reply and reply.endswith("person\nmodel")
    assert "+model" in own_sfw("diff", "first", "--only=both").stdout


def test_calls_at_once_share_a_sandbox_that_lasts_until_the_last_has_gone(own_sfw):
    own_sfw.write("f", "".join(f"old {n}\n" for n in range(12)))

    async def story():
        async with connected(own_sfw) as (_, second):
            async with connected(own_sfw) as (_, first):
                edits = [
                    (first, second)[n % 2]("edit_file", path="f", old=f"old {n}\n", new="new\n")
                    for n in range(12)
                ]
                assert "You share this sandbox" in "".join(await asyncio.gather(*edits))
                await first("write_file", path="/tmp/mark", content="shared")
            assert await second("read_file", path="/tmp/mark") == "1\tshared"
            for policy in ("-eMODE=1", "--allow-net=example.com"):
                reply = await once(own_sfw, "run_command", policy, command="cat f /tmp/mark")
                assert "new\n" * 12 in reply and "/tmp/mark: No such file" in reply

    asyncio.run(story())
    assert "running" not in {entry["status"] for entry in own_sfw.json("ps", "--json")}
    assert own_sfw("apply").returncode == 0
    assert (own_sfw.project / "f").read_text() == "new\n" * 12


def test_the_printed_id_works_in_a_shell_with_other_variables(own_sfw):
    sfw, hosts = own_sfw, dict(own_sfw.env)
    del hosts["SFW_SANDBOX_STATE_DIR"]
    sfw.sh("touch earlier", "--cow")
    shell(sfw, "echo 1 >a", env=hosts)
    printed = asyncio.run(once(sfw, "show_changes", env=hosts))
    sandbox_id = re.search(r"them: sfw-sandbox apply (\S+)", printed)[1]
    assert sfw.json("status", "--json", sandbox_id)["changes"]["count"] == 1
    assert "+1" in sfw("diff").stdout
    sfw.sh("touch later", "--cow")
    assert "later" in sfw("diff").stdout
    assert sfw("apply", sandbox_id).returncode == 0
    # The other way round, only the server was told of the directory.
    shell(sfw, "echo 2 >b")
    command = re.search(r"them: (.*)", asyncio.run(once(sfw, "show_changes")))[1]
    assert sfw.bash(f"unset SFW_SANDBOX_STATE_DIR; {command}").returncode == 0
    assert sorted(path.name for path in sfw.project.iterdir()) == ["a", "b"]


RESUMING = """
import os, sfw_sandbox as s
config = s.Config(cow=True)
for number in range(14):
    with s.Sandbox.resume("agent", config, on_notice=len) as box:
        box.run(["sh", "-c", f"echo {number} >>log"], check=True)
first = s.Sandbox.resume("agent", config, on_notice=len)
if not os.fork():
    second = s.Sandbox.resume("agent", config)
    assert second.resumed.source == second.id == first.id
    second.run(["sh", "-c", "echo killed >>log"])
    os.kill(os.getpid(), 9)
os.wait()
first.run(["sh", "-c", "echo last >>log"], check=True)
os.kill(os.getpid(), 9)
"""


def test_old_sets_do_not_pile_up_and_a_killed_user_loses_nothing(own_sfw):
    done = own_sfw.host(own_sfw.python, "-c", RESUMING)
    assert (done.returncode, done.stderr) == (-9, "")
    eventually(lambda: "running" not in own_sfw("ps").stdout)
    assert len(own_sfw.json("ps", "--json")) == 11
    assert own_sfw("apply").returncode == 0
    assert (own_sfw.project / "log").read_text().split() == [*map(str, range(14)), "killed", "last"]


WITH_TOKENS = """
import sfw_sandbox as s
def resume(value):
    config = s.Config(cow=True, secrets=[s.Secret("KEY", ["api.example.com"], value)])
    return s.Sandbox.resume("agent", config, on_notice=len)
with resume("made-up-admin") as first, resume("made-up-admin") as same:
    with resume("made-up-reader") as other:
        print(same.id == first.id, other.id == first.id)
"""


def test_nobody_joins_a_sandbox_that_holds_another_token(own_sfw):
    done = own_sfw.host(own_sfw.python, "-c", WITH_TOKENS)
    assert (done.stdout, done.stderr) == ("True False\n", "")
