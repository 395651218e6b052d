import errno
import struct

from hypothesis import given, strategies as st

import sfw_sandbox as sfw
from sfw_sandbox._explain import events
from sfw_sandbox._explain.events import Event
from sfw_sandbox._explain.findings import MOST_OF_A_KIND, Findings, report
from sfw_sandbox._job.sources import prepare

SCRIPT = """
cat "$(printf '../a\\033c')" .env ~/.aws/credentials missing-on-the-host-too
touch new; python3 -c 'import json, socket; socket.socket().connect_ex(("127.0.0.9", 9))'
"""


def test_a_trace_tells_what_was_tried(sfw):
    beside, hidden = sfw.write(sfw.home / "a\x1bc"), sfw.write(".env", "secret")
    report = sfw.report("--trace", "--hide=.env", "sh", "-c", SCRIPT)
    trace = report["trace"]
    assert trace["refused"][:4] == [
        {"path": f"{sfw.home}/.aws/credentials", "error": "ENOENT"},
        {"path": f"{sfw.project}/new", "error": "EROFS"},
        {"path": str(hidden), "error": "hidden"},
        {"path": str(beside), "error": "ENOENT"},
    ]
    assert "missing-on-the-host-too" not in str(trace)
    assert {"/usr/bin/cat", "/usr/bin/touch"} < set(trace["programs"])
    assert (trace["connections"], trace["dropped"]) == (["127.0.0.9:9"], 0)
    assert "trace:" not in report["stderr"]
    said = sfw.sh(f"exec 2>/dev/null; {SCRIPT}", "--trace", "--show=.env").stderr.splitlines()
    assert said[0] == f"sfw-sandbox: trace: looked for credentials: {sfw.home}/.aws/credentials"
    assert "--cow" in said[1]
    assert f"missed files of the host: {sfw.home}/a\\x1bc (" in said[2]
    assert len(said) == 5


def test_without_the_option_nothing_is_traced(project):
    assert "trace" not in sfw.run(["true"]).to_dict()
    assert not any("pod-init" in word for word in sfw.dry_run(["true"])["runsc"])


def test_each_job_in_a_sandbox_or_a_pool_has_its_own(project):
    config = sfw.Config(trace=True)
    with sfw.Sandbox(config) as box, sfw.Pool(config, 1, reuse=2) as pool:
        for runner in (box, pool):
            for program in ("/usr/bin/id", "/usr/bin/date"):
                assert runner.run([program]).trace["programs"] == [program]
        assert box.status().trace["programs"] == ["/usr/bin/id", "/usr/bin/date"]


def test_a_flood_is_bounded_and_hides_no_attempt_on_credentials(project):
    plan = prepare(sfw.Config(trace=True))
    findings = Findings(plan.boot)
    for number in range(3 * MOST_OF_A_KIND):
        findings.add(Event("open", f"/absent{number}" + "/a" * 2000, errno.ENOENT, 2), 1)
        findings.add(Event("execute", f"/tmp/{number}\x1b", 0, 2), 1)
    findings.add(Event("open", "/home/anyone/.ssh/id", errno.ENOENT, 2), 1)
    summed = report(findings, 0, findings.dropped, plan)
    assert summed["refused"][0]["path"] == "/home/anyone/.ssh/id"
    assert (len(summed["programs"]), summed["dropped"]) == (MOST_OF_A_KIND, 2 * MOST_OF_A_KIND)
    assert len(str(summed)) < 100_000
    assert all(line.isprintable() and len(line) < 200 for line in summed["summary"])


def field(number, value):
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


@given(st.sampled_from([b"/a/../b", b"b", b"//b"]), st.integers(0, 127))
def test_a_path_is_made_absolute_and_unknown_fields_are_skipped(name, code):
    context = field(1, 9) + field(4, 5) + field(8, b"/")
    body = field(1, context) + field(2, field(2, code)) + b"\x1d1234" + field(6, name)
    packet = struct.pack("=HHI", 10, 7, 3) + b"??" + body
    assert events.decode(packet) == (3, Event("open", "/b", code, 5))
