import asyncio
import os
from collections import Counter

import pytest
from harness import assert_refused

import sfw_sandbox as sfw
from sfw_sandbox import aio
from sfw_sandbox._code import languages

DOUBLING = {
    "a.sh": "read n; echo $((n * 2))",
    "a.c": '#include <stdio.h>\nint main() { int n; scanf("%d", &n); printf("%d\\n", n * 2); }',
    "a.go": 'package main\nimport "os"\nfunc main() { b := []byte{0, 10}; os.Stdin.Read(b[:1]); '
    "b[0] = b[0]*2 - 48; os.Stdout.Write(b) }",
    "a.rs": "fn main() { let n: u8 = std::io::read_to_string(std::io::stdin()).unwrap().parse()"
    '.unwrap(); println!("{}", n * 2) }',
    "a.java": "package a.b; public class Twice { public static void main(String[] a) {"
    "System.out.println(new java.util.Scanner(System.in).nextInt() * 2); } }",
}
SOLUTION = """#include <cstdio>
#include <cstdlib>
#include <cstring>
int main() {
  int n; scanf("%d", &n);
  if (n == 1) for (volatile int i = 0;; i = 1);
  if (n == 2) for (;;) { char *volatile p = (char *)malloc(1 << 20); memset(p, 1, 1 << 20); }
  if (n == 3) abort();
  if (n == 4) for (;;) puts("more");
  if (n == 5) system("sleep 99");
  printf("%d", n == 6 ? 0 : n * n);
  return n == 7;
}"""
VERDICTS = ["cpu", "memory", "signaled", "output", "timeout", "wrong", "exited"]


@pytest.mark.parametrize("name", DOUBLING)
def test_each_language(own_sfw, name):
    homes = {"RUSTUP_HOME": os.path.expanduser("~/.rustup"), "PATH": os.environ["PATH"]}
    result = own_sfw.json(
        "code", "--json", own_sfw.write(name, DOUBLING[name]), input="4", env=homes
    )
    assert (result["stdout"], result["exit_code"]) == ("8\n", 0), result
    assert (result["compile"] and result["compile"]["exit_code"]) == (None if name == "a.sh" else 0)


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("class A {} class B { static void main() {} }", ("Main.java", "B")),
        (
            '/* public class X */ public final class Y { String s = "}"; public class Z {} '
            "void main() {} }",
            ("Y.java", "Y"),
        ),
    ],
)
def test_javas_names(source, names):
    assert languages.named("java").names(source) == names


def test_compiling_has_its_own_verdict_and_limits(box):
    broken = box.run_code("int main() { oops }", lang="c", text=True)
    assert (broken.ok, broken.stderr, broken.compile.exit_code) == (False, "", 1)
    assert "main.c:1" in broken.compile.stderr
    slow = box.run_code("int main() {}", lang="c", compile_limits={"timeout": "1ms"})
    assert slow.status == slow.compile.status == "timeout"
    assert box.run_code("int main() {}", lang="c", timeout="1ms").compile.ok


def test_a_missing_toolchain(own_sfw):
    assert_refused(own_sfw("code", "--lang=c", "-ePATH=/none", "-", input=" "), "needs cc")


@pytest.mark.parametrize("holder", [lambda: aio.Pool(size=2, reuse=50), aio.Sandbox])
def test_a_judge_compiles_once_and_runs_fifty_tests(project, holder):
    async def judge():
        async with holder() as place:
            built = await place.run_code(
                SOLUTION, lang="cpp", input="0", fetch=["main"], check=True
            )
            turns = asyncio.Semaphore(2)

            async def test(n):
                limits = sfw.Limits(
                    timeout=1 if n == 5 else 60,
                    cpu_time=0.5 if n == 1 else 30,
                    total_memory_mib=128,
                    max_output=1000,
                )
                async with turns:
                    ran = await place.run(
                        ["./main"], files=built.files, input=str(n), limits=limits
                    )
                if ran.ok:
                    return "right" if int(ran.stdout) == n * n else "wrong"
                return ran.status

            return await asyncio.gather(*map(test, range(1, 51)))

    verdicts = asyncio.run(judge())
    assert (verdicts[:7], Counter(verdicts[7:])) == (VERDICTS, {"right": 43})


def test_a_failed_compile_has_its_trace_and_its_files(project):
    result = sfw.run_code("junk", sfw.Config(trace=True), lang="c", fetch=["main.c"])
    assert not result.compile.ok
    assert result.files == {"main.c": b"junk"}
    assert any("cc1" in program for program in result.trace["programs"])
