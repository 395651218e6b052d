import os
import subprocess

import sandbox_fusion as fusion
from serving import TOKEN, encoded, served

PROGRAM = """package main
import ("os"; "os/signal")
func main() {
	os.Stdout.Write([]byte{0, 255})
	if len(os.Args) == 1 { os.Exit(3) }
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, os.Interrupt)
	<-stop
	println(os.Args[1])
}"""


def test_the_playground_with_a_go_binary(own_sfw):
    source, binary = own_sfw.write("main.go", PROGRAM), own_sfw.base / "play"
    env = os.environ | {"CGO_ENABLED": "0", "GOCACHE": str(own_sfw.base / "go")}
    subprocess.run(["go", "build", "-o", binary, source], env=env, check=True)
    with served(own_sfw, "--max-output=1k", "-t2") as server:
        ran = server.ask("/playground/run", binary.read_bytes(), Idempotency_Key="1").json
        assert ran == {"exitCode": 3, "stdout": "AP8=", "stderr": None}
        late = server.ask("/playground/run", binary.read_bytes(), X_Argument="a b").json
        stderr = encoded("a b\ntimeout running program\n")
        assert late == {"exitCode": 1, "stdout": "AP8=", "stderr": stderr}
        loud = server.ask("/playground/run", b"#!/bin/sh\nyes").json
        assert loud == {"error": "Output too large", "exitCode": 0, "stdout": None, "stderr": None}
        texts = [server.ask(f"/playground/{path}")[::2] for path in ("run", "health", "")]
        assert texts == [(400, b"expected a POST\n"), (200, b"OK\n"), (200, b"Hi from sandbox\n")]


def test_ragflow(own_sfw):
    with served(own_sfw, "-t3", "-m128") as server:

        def run(code, **more):
            return server.ask("/ragflow/run", {"code_b64": encoded(code), **more}).json

        names = ["a.csv", ".b.csv", "c.exe"]
        code = (
            "def main(names):\n  for n in names: open('artifacts/' + n, 'w').write('x')\n  return 1"
        )
        done = run(code, arguments={"names": names})
        assert (done["status"], done["result"]) == (
            "success",
            {"present": True, "value": 1, "type": "json"},
        )
        assert [artifact["name"] for artifact in done["artifacts"]] == ["a.csv"]
        node = run("async function main(a) { return a }", language="nodejs", arguments=None)
        assert node["result"]["value"] == {}
        borrowed = run("from json import dumps as main", arguments={"obj": 1})
        assert borrowed["result"]["value"] == "1"
        left = run("def main(): print('x' * (2 << 20)); exit(0)")
        assert (left["status"], left["result"], len(left["stdout"]) >> 20) == ("success", None, 2)
        for code, status, exit_code, kind in (
            ("print(1)", "program_error", 1, "nonzero_exit"),
            ("def main(): exit(4)", "program_error", 4, "nonzero_exit"),
            ("open('/proc/1/mem')", "unauthorized_access", 1, "file_access"),
            ("while 1: pass", "resource_limit_exceeded", -124, "time"),
            ("a = [b'x' * n for n in [9**7] * 999]", "resource_limit_exceeded", -137, "memory"),
        ):
            failed = run(code)
            assert (failed["status"], failed["exit_code"], failed["stdout"]) == (
                status,
                exit_code,
                "",
            )
            assert kind in failed.values()
            assert failed.keys() == done.keys()
        for bad in ({}, {"code_b64": "?"}, {"code_b64": "", "language": "c"}):
            assert server.ask("/ragflow/run", bad).status == 422


def test_sandbox_fusions_own_client(own_sfw, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with served(own_sfw) as server:
        endpoint = server.url.replace("//", f"//:{TOKEN}@") + "/fusion"

        def run(code, language="python", **more):
            request = fusion.RunCodeRequest(code=code, language=language, **more)
            return fusion.run_code(request, endpoint, max_attempts=1)

        code = "def main(): 1 / 0\nopen('b', 'w').write(input() + open('d/a').read())"
        files = {"d/a": encoded("y"), "skipped": None}
        done = run(code, stdin="x", files=files, fetch_files=["b", "missing"])
        assert (done.status, done.files, done.compile_result) == ("Success", {"b": "eHk="}, None)
        late = run("echo a; sleep 9", "bash", run_timeout=1).run_result
        assert (late.status, late.return_code, late.stdout) == ("TimeLimitExceeded", None, "a\n")
        failed = run("int main() { return 2; }", "cpp", compile_timeout=60)
        assert (failed.status, failed.run_result.return_code) == ("Failed", 2)
        broken = run("?", "cpp")
        assert (broken.status, broken.run_result, broken.compile_result.return_code) == (
            "Failed",
            None,
            1,
        )
        hog = {"code": "a = [b'x' * n for n in [9**7] * 60]", "language": "python"}
        codes = [
            server.ask("/fusion/run_code", hog | {"memory_limit_MB": mib}).json["run_result"][
                "return_code"
            ]
            for mib in (-1, 64)
        ]
        assert codes == [0, 1]
        assert server.ask("/fusion/run_code", {"code": "", "language": "cuda"}).status == 422
