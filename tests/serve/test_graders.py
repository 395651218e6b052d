"""A grader's verdict is that of the original server, however busy we are."""

import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from harness import ROOT, eventually
from imaged import store_python
from serving import TOKEN, encoded, served

TSX = ROOT / ".venv-test/ts/node_modules"
DEEP = "int f(int n) { volatile char b[99]; return n ? f(n - 1) + 1 : 0; } int main() { f(3e5); }"
JAVA = "class Main { public static void main(String[] a) { assert new int[5 << 24].length<1; } }"
VERL = {"memory_limit_MB": 1024}
# The language, the code, the rest of the request, and the original's return code.
PROGRAMS = [
    ("cpp", "#include <iostream>\nchar s[9]; int main() { std::cin >> (s + 1); }", {}, 0),
    ("cpp", "int main() {\n#ifdef __OPTIMIZE__\nreturn 1;\n#endif\n}", {}, 0),
    ("cpp", DEEP, VERL, 0),
    ("cpp", DEEP, {}, -11),
    ("rust", "fn main() { let async = 255; async + std::env::args().count() as u8; }", {}, 101),
    ("python", "b'x' * (700 << 20)", VERL, 0),
    ("python", "try: bytes(2 << 30)\nexcept MemoryError: exit(7)", VERL, 7),
    ("python", "import os, sys; os.mkdir('artifacts'); exit(sys.stdout.write_through)", {}, 0),
    ("python", "print('x' * (2 << 20))", {"run_timeout": "99"}, 0),
    ("python", "exit(len(input()) >> 20)", {"stdin": "x" * (33 << 20)}, 33),
    ("pytest", "def test(): assert 1", VERL, 0),
    ("pytest", "def test(): assert 0", {}, 1),
    ("js", "new Array(16).fill().map(() => new Array(5e6).fill(0.5))", VERL, 0),
    ("typescript", "enum A { x = 3 }; const a: number = A.x; process.exit(a)", VERL, 3),
]


def fusion(server, language, code, **more):
    request = {"language": language, "code": code, "compile_timeout": 99, "run_timeout": 60}
    return server.ask("/fusion/run_code", request | more).json


def test_programs_end_as_in_the_original(own_sfw):
    path = f"{TSX}/.bin:{os.environ['PATH']}"
    homes = {"RUSTUP_HOME": os.path.expanduser("~/.rustup"), "PATH": path}
    with served(own_sfw, "-j1", f"--python={sys.executable}", f"--ro={TSX}", **homes) as server:
        for language, code, more, expected in PROGRAMS:
            reply = fusion(server, language, code, **more)
            ran = reply["run_result"] or {}
            assert (ran.get("return_code"), reply["message"]) == (expected, ""), (code, reply)
        assert "AssertionError" in fusion(server, "java", JAVA, **VERL)["run_result"]["stderr"]
        files = {"a/../d/b": encoded("b"), "IGNORE_THIS_FILE": ""}
        listed = fusion(server, "bash", "ls d I*", files=files, fetch_files=["d", "d/b"])
        assert (listed["run_result"]["stdout"], list(listed["files"])) == ("d:\nb\n", ["d/b"])
        assert fusion(server, "cpp", "int main() {}", fetch_files=["test"])["files"]["test"]
        assert fusion(server, "bash", "", run_timeout="soon")["detail"]


def test_a_reply_names_the_ceiling_that_ended_its_job(own_sfw):
    with served(own_sfw, "-t3", "-m128", "--max-output=1k", "--compile-timeout=1ms") as server:
        for language, code, more, flag in (
            ("bash", "sleep 9", {}, "-t"),
            ("python", "b'x' * (700 << 20)", VERL, "-m"),
            ("bash", "seq 999", {}, "--max-output"),
            ("cpp", "int main() {}", {}, "--compile-timeout"),
        ):
            reply = fusion(server, language, code, **more)
            assert f"raise {flag} of" in reply["message"]
            assert reply["message"] in (reply["run_result"] or reply["compile_result"])["stderr"]
        for own in ({"run_timeout": 0.001}, {"memory_limit_MB": 32}):
            reply = fusion(server, "python", "bytes(99 << 20)", **own)
            assert (reply["status"], reply["message"]) == ("Failed", "")


def test_an_image_answers_each_protocol(own_sfw):
    with served(own_sfw, "-j1", store_python(own_sfw)) as server:
        code = "import sys; print(sys.prefix)"
        assert server.job(code=code)["stdout"] == "/opt/python\n"
        assert fusion(server, "python", code, **VERL)["run_result"]["stdout"] == "/opt/python\n"
        flowed = server.ask("/ragflow/run", {"code_b64": encoded(f"def main(): {code}")})
        assert flowed.json["stdout"] == "/opt/python\n"
        assert "needs g++" in fusion(server, "cpp", "")["message"]


def test_no_correct_program_fails_because_it_queued(own_sfw):
    """Both sandboxes are held until a client of our own route has given up on the silence."""
    shared = own_sfw.folder("shared")
    with served(own_sfw, "-j2", f"--rw={shared}:/s") as server, ThreadPoolExecutor(34) as threads:

        def post(path, body):
            with requests.Session() as session:
                session.trust_env = False
                return session.post(server.url + path, json=body, auth=("", TOKEN), timeout=5)

        def fused(code):
            reply = post("/fusion/run_code", {"language": "bash", "code": code, "run_timeout": 99})
            return reply.json()["run_result"]["stdout"]

        def flowed():
            return post("/ragflow/run", {"code_b64": encoded("def main(): return 1")}).json()

        hold = "touch /s/{}; until [ -e /s/go ]; do sleep 0.1; done"
        slow = [threads.submit(fused, hold.format(n)) for n in range(2)]
        try:
            eventually(lambda: len(list(shared.iterdir())) == 2)
            queued = [threads.submit(fused, f"echo {n}") for n in range(29)]
            other = threads.submit(flowed)
            with pytest.raises(requests.Timeout):
                post("/v1/jobs", {"argv": ["true"]})
            time.sleep(1)
            server.process.send_signal(signal.SIGHUP)  # Not even a stop turns them away.
        finally:
            (shared / "go").touch()
        assert [job.result() for job in slow + queued] == ["", "", *(f"{n}\n" for n in range(29))]
        assert other.result()["result"]["value"] == 1
        assert server.process.wait(60) == 0
