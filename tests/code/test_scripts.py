"""No ordinary script changes its meaning."""

import subprocess
import sys

import pytest

import sfw_sandbox as sfw

MAIN = "def main():\n    'doc'\n    print('ran')\n    return 7\n"
GUARD = "if __name__ == '__main__':\n    "
FAILING = "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.fail()\n"
NONE = object()
PYTHON = [
    (MAIN + FAILING + GUARD + "unittest.main()", NONE),
    (MAIN + GUARD + "print(main.__doc__); main(); print('after')", 7),
    (MAIN + "main()", 7),
    (MAIN + "import sys\n" + GUARD + "sys.exit(main())", 7),
    (MAIN + "def cli(): main()\n" + GUARD + "cli()", 7),
    (MAIN + "import threading\nthreading.Timer(0.1, main).start()", NONE),
    (MAIN + "import multiprocessing as m\np = m.Process(target=main); p.start(); p.join()", NONE),
    ("import asyncio\nasync def main():\n    print(1)\n    return {1}\nasyncio.run(main())", NONE),
    (MAIN + "import atexit\n@atexit.register\ndef last(): main()", NONE),
    (MAIN + "def never(): main()\n" + GUARD + "main()", 7),
    ("def main(*, n): pass\nprint(1)", NONE),
    ("def main(): yield 1\nlazy = main()", NONE),
    ("import os\ndef main(): os.closerange(3, 9)\nmain()", NONE),
    ("log = [1]\nclass A:\n    def __del__(self): print(log)\na = A()\nlast = []", NONE),
    ("main = lambda: print(1)\nmain()", NONE),
    ("def main(n): pass\n" + GUARD + "print(1)", NONE),
    ("import atexit\natexit.register(print, 1)\nf = open(1, 'w'); f.write('2'); exit('x')", NONE),
    ("class A:\n    def __del__(self): print(word)\nword = 'bye'\na = A()", NONE),
    (MAIN + "import sys\ndef cli():\n    if sys.argv[1:]: main()\ncli()", NONE),
    ("def now(f):\n    f()\n    return f\n@now\n" + MAIN, 7),
    ("def main(): return 'x' * (17 << 20)\nmain()", NONE),
    ("def main(n=300): return [main(n - 1)] if n else 0\nmain()", NONE),
    ("class main:\n    def __init__(self): print(1)", NONE),
    ("def main(): print('ran')\nmain()", None),
]
JS = "function main() { console.log('ran'); return 7 }\n"
NODE = [
    (JS + "if (require.main === module) { main(); console.log('after') }", 7),
    (JS + "main()", 7),
    ("'use strict'\n" + JS + "process.stdin.on('end', main).resume()", 7),
    ("const main = async () => { console.log('ran'); return 7 }, b = 1\nmain()", 7),
    ("import os from 'os'\nexport " + JS + "await main()", 7),
    (JS + "console.log('http://a/*'); main() // */", 7),
    ("  " + JS + "setTimeout(main, 10)", 7),
    ("module.exports = class A {}", NONE),
    (
        "const c = require('cluster'); c.isPrimary ? c.fork() : (console.log(1), process.exit())",
        NONE,
    ),
    (
        "import { Worker, isMainThread } from 'worker_threads'; export {}\n"
        "isMainThread ? new Worker(new URL(import.meta.url)) : console.log(1)",
        NONE,
    ),
    ("exports.main = () => console.log('ran')\nexports.main()", NONE),
    (JS + "if (process.argv[2]) main()", NONE),
    (JS + "console.log(`${main()}`, /'/.test(''), String(main))", 7),
    ("{ function main() { console.log(1) } setTimeout(main, 1) }", NONE),
    ("const main = () => 7\nconsole.log(main.name, main())", 7),
    ("const main = null; console.log(main)", NONE),
    ("var main = [].pop()\nvar main; console.log(main)", NONE),
    ("export const main = (() => {})(); console.log(main)", NONE),
    ("const main = String(1); try { main = 2 } catch { console.log(main) }", NONE),
    ("const main = require('fs').readFileSync; console.log(typeof main)", NONE),
    ("const { main } = { main() { console.log(1) } }; Promise.resolve().then(main)", NONE),
    ("class main { constructor() { console.log(1) } }", NONE),
    ("console.log('`', `\nconst main = f()\n`); let main", NONE),
]


@pytest.mark.parametrize("lang", ["python", "node"])
def test_a_script_does_what_it_does_natively(project, lang):
    program, cases = (sys.executable, PYTHON) if lang == "python" else ("node", NODE)
    with sfw.Pool(sfw.Config(cwd=False), 1, reuse=100) as pool:
        for code, value in cases:
            script = project / ("a.mjs" if "export " in code else "a.cjs")
            script.write_text(code)
            native = subprocess.run([program, script], input=b"", capture_output=True)
            result = pool.run_code(code, lang=lang)
            assert (result.exit_code, sorted(result.stdout)) == (
                native.returncode,
                sorted(native.stdout),
            ), code
            assert (result.value if result.has_value else NONE) == value, code
            assert not result.called_main, code


@pytest.mark.parametrize(
    ("lang", "code"),
    [
        ("python", MAIN + GUARD + "print('block')"),
        ("node", JS + "// main\nif (require.main === module) console.log('block')"),
    ],
)
def test_the_modes(box, lang, code):
    def outcome(**keywords):
        result = box.run_code(code, lang=lang, text=True, **keywords)
        return result.stdout.split(), result.value

    assert outcome() == (["block", "ran"], 7)
    assert outcome(args={}) == outcome(mode="call") == (["ran"], 7)
    assert outcome(mode="script") == (["block"], None)
    with pytest.raises(sfw.SandboxError, match="takes no args"):
        outcome(mode="script", args={})


@pytest.mark.parametrize(
    ("lang", "code"),
    [
        ("python", "def main(n=1): return main(0) if n else 7\ndef unused(): main()\n"),
        ("node", "function main(n) { return n ? main(0) : 7 }\nfunction unused() { main() }\n"),
        ("node", "const main = (n) =>\n  n ? main(0) : 7\n"),
    ],
)
def test_the_value_is_printed_only_if_the_call_was_ours(own_sfw, lang, code):
    assert own_sfw("code", "--lang", lang, "-", input=code).stdout == "7\n"
    assert own_sfw("code", "--lang", lang, "-", input=code + "main()").stdout == ""


def test_with_a_workdir_it_imports_the_project(own_sfw):
    own_sfw.write("mine.py", "name = open('name').read()")
    own_sfw.write("name", "here")
    done = own_sfw("code", "-w", ".", "-", input="import mine; print(mine.name)")
    assert done.stdout == "here\n"
