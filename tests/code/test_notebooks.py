"""What a session has from notebooks: late output, closing, `!` and `%` lines, and new packages."""

import asyncio
import gzip
import io
import json
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import eventually
from hypothesis import given, strategies as st
from imaged import python_layout
from servers import serving

import sfw_sandbox as sfw
from sfw_sandbox import aio
from sfw_sandbox._code.backlog import Backlog

SYSTEM_PYTHON = "/usr/bin/python3"
# Each writes only once /tmp/go is there, and then makes /tmp/done.
LATE = {
    "python": """
import asyncio, os, subprocess, threading
async def task():
    while not os.path.exists('/tmp/go'):
        await asyncio.sleep(0.01)
    os.system('echo child')
    (thread := threading.Thread(target=lambda: 1 / 0)).start()
    thread.join()
    open('/tmp/done', 'w').close()
await asyncio.sleep(0, running := asyncio.create_task(task()));
""",
    "node": """
const fs = require('fs'), timer = setInterval(() => {
  if (!fs.existsSync('/tmp/go')) return;
  clearInterval(timer);
  require('child_process').execSync('echo child', { stdio: 'inherit' });
  Promise.reject(new Error('rejected'));
  setTimeout(() => { throw new Error('thrown') });
  setTimeout(() => fs.writeFileSync('/tmp/done', ''), 20);
}, 10);
""",
}
GO = "until [ -e /tmp/go ]; do sleep .02; done"


def let_it_write(box):
    script = "touch /tmp/go; until [ -e /tmp/done ]; do sleep .02; done; rm /tmp/go /tmp/done"
    box.run(["sh", "-c", script], timeout=60, check=True)


def test_what_comes_between_calls_arrives_once_with_the_next(box):
    for lang, errors in (("python", ["ZeroDivisionError"]), ("node", ["rejected", "thrown"])):
        with box.session(lang) as session:
            assert session.run(LATE[lang], check=True).stdout == b""
            let_it_write(box)
            seen = []
            result = session.run("1", on_stdout=seen.append, text=True)
            assert (result.stdout, b"".join(seen), result.ok) == ("child\n", b"child\n", True)
            assert all(error in result.stderr for error in errors), result
            assert session.run("1").stdout == b""


def test_a_flood_between_calls_and_last_words(box):
    with box.session() as session:
        session.run(f"a = 1\n!({GO}; echo first; yes | head -c 20M; echo last; : >/tmp/done) &")
        let_it_write(box)
        # Pipes hold megabytes, and what is still in them would count as the next call's own.
        eventually(lambda: session._interpreter._backlogs[1]._count > 20 << 20)
        result = session.run("print('own'); a", text=True)
        assert (result.ok, result.value, result.truncated) == (True, 1, True)
        assert result.stdout.startswith("first\n") and result.stdout.endswith("last\nown\n")
        assert "were dropped" in result.stdout
        session.run(f"!({GO}; echo bye; : >/tmp/done) &")
        let_it_write(box)
        session.restart()
        assert session.run("").stdout == b"bye\n"


@given(st.lists(st.binary(min_size=1)), st.integers(0, 900))
def test_a_backlog_keeps_to_its_share_and_tells_of_any_gap(reached, chunks, limit):
    backlog, whole = Backlog(limit), b"".join(chunks) * 9
    for chunk in chunks * 9:
        backlog.add(chunk)
    data, has_gap = backlog.take()
    assert len(data) <= limit // 4 and has_gap == (data != whole) == (len(whole) > limit // 4)
    start, is_told, rest = data.partition(b"\n[")
    if has_gap and b"dropped" in rest:
        end = rest.partition(b"dropped]\n")[2]
        assert whole.startswith(start) and whole.endswith(end)
        assert len(start) + int(rest.split()[0]) + len(end) == len(whole)
    reached("a gap that is told", has_gap and bool(is_told))
    assert backlog.take() == (b"", False)


OPEN_FILES = """
import atexit, gzip, threading, time, zipfile
cycle = [open('text', 'w'), gzip.open('packed', 'wt'), zipfile.ZipFile('zipped', 'w')]
cycle.append(cycle)
cycle[0].write('a'), cycle[1].write('b'), cycle[2].writestr('c', 'c')
atexit.register(cycle[0].write, '!')
threading.Thread(target=lambda held: time.sleep(999), args=[cycle]).start()
"""
OPEN_STREAM = """
setInterval(() => {}, 99);
const stream = require('fs').createWriteStream('streamed');
process.on('exit', () => require('fs').appendFileSync('streamed', '!'));
void stream.write('d'.repeat(1 << 20));
"""


def test_closing_the_sandbox_flushes_its_sessions_into_the_changes(project):
    async def story():
        async with aio.Sandbox(sfw.Config(cow=True)) as box:
            python, node = await box.session(), await box.session("js")
            await python.run(OPEN_FILES, check=True)
            await node.run(OPEN_STREAM, check=True)
            assert await box.files.read("text") == b""
        return box.id

    sfw.Changes(asyncio.run(story())).apply()
    assert (project / "text").read_text() == "a!"
    assert gzip.decompress((project / "packed").read_bytes()) == b"b"
    assert zipfile.Path(project / "zipped", "c").read_text() == "c"
    assert (project / "streamed").read_text() == "d" * (1 << 20) + "!"


def test_restarting_closing_and_dropping_flush_too(box):
    opening = "f = open('/tmp/f', 'a'); f.write('%s')\n"
    session, began = box.session(), threading.Event()
    with ThreadPoolExecutor() as threads:
        code = opening % "a" + "print()\nwhile True: pass"
        busy = threads.submit(session.run, code, on_stdout=lambda chunk: began.set())
        assert began.wait(60)
        session.restart()
        assert (busy.result().status, busy.result().restarted) == ("signaled", True)
    assert not session.run(opening % "b" + "import atexit; atexit.register(input)").restarted
    session.close()
    box.session().run(opening % "c")
    assert box.files.read("/tmp/f") == b"abc"


# Code, its output and its display, all as in IPython.
AS_IN_IPYTHON = [
    ("%matplotlib inline\n!echo hi", "hi\n", None),
    ("for n in range(2):\n    !echo {n + 1} $n\nn", "1 0\n2 1\n", "1"),
    ("def f(word):\n\t!echo {word}\nf('a')", "a\n", None),
    ("x = !echo a; echo b >&2\nx, x.s, x.n", "", "(['a', 'b'], 'a b', 'a\\nb')"),
    ("a, b = !seq 2\nb", "", "'2'"),
    ("!!echo a", "", "['a']"),
    ("!echo a b | awk '{print $2}'", "b\n", None),
    ("w = 'abc'\n!echo {w[1:]} '$w' {{w}}", "bc $w {w}\n", None),
    ("!w=1; echo $$w", "1\n", None),
    ('!echo a \\\n  b\r\n!echo "it\'s" # c\r\n2', "a b\nit's\n", "2"),
    ("s = '''\n!a\n%b'''\n!true\ns", "", "'\\n!a\\n%b'"),
    ("!true\n(7\n% 4\n!= 2)", "", "True"),
    ("!true\nn = 7 \\\n%n\n# it's = !\nn", "", "0"),
    ("!exit 3\n_exit_code", "", "3"),
    ("  !echo a\n  1", "a\n", "1"),
    ("1;", "", None),
    ("('é'\n) ; # note\n\n# more", "", None),
    ("1 # note;", "", "1"),
    ("1; ';'", "", "';'"),
]


def test_the_lines_of_a_notebook(box):
    with box.session() as session:
        for code, stdout, display in AS_IN_IPYTHON:
            result = session.run(code, text=True, check=True)
            assert (result.stdout, result.display) == (stdout, display), code
        assert session.run("!v=1; echo $v ${v} ${n} {n:02} $w.c").stdout == b"1 1 0 00 abc.c\n"
        failed = session.run("!echo \\\n a\n!true\n1 / 0", text=True)
        assert "line 4, in <module>\n    1 / 0" in failed.stderr
        assert b"line 2\n    def (" in session.run("!true\ndef (").stderr
        for magic in ("%%time", "%timeit f()", "t = %time 1", "if 1: pass\n%cd /"):
            refused = session.run(f"{magic}\nprint(1)", text=True)
            assert (refused.exit_code, refused.stdout, refused.stderr.count("\n")) == (1, "", 1)
            assert "is not supported" in refused.stderr
        slow = session.run("!sleep 99\nprint(1)", timeout=0.5, text=True)
        assert (slow.status, slow.restarted, slow.stdout) == ("timeout", False, "")
        assert "    !sleep 99\n" in slow.stderr and "subprocess" not in slow.stderr


def wheel(folder, name, version=1):
    """Its module is found only through a .pth file."""
    about = f"{name}-{version}.dist-info"
    files = {
        f"{name}.pth": f"{name}{version}_files\n",
        f"{name}{version}_files/{name}.py": f"VERSION = {version}\n",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{about}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{about}/RECORD"))
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    (folder / name).mkdir(parents=True, exist_ok=True)
    (path := folder / name / f"{name}-{version}-py3-none-any.whl").write_bytes(data.getvalue())
    return path


def test_pip_on_the_systems_python_from_an_index(project, tmp_path):
    wheel(tmp_path, "sample")
    with serving(tmp_path) as index:
        config = sfw.Config(allow_net=[index.address], env={"PIP_INDEX_URL": index.url})
        with sfw.Sandbox(config) as box, box.session(interpreter=SYSTEM_PYTHON) as session:
            other = box.session(interpreter=SYSTEM_PYTHON)
            assert b"ModuleNotFoundError" in other.run("import sample").stderr
            use = "import sample; sample.VERSION"
            assert session.run(f"%pip install sample>=1\n{use}", timeout=120, check=True).value == 1
            assert other.run(use).value == 1
            failed = session.run("%pip install absent\n1", timeout=120)
            assert (failed.exit_code, failed.has_value) == (1, False)


def test_pip_in_a_read_only_venv_that_has_no_pip(project):
    subprocess.run([SYSTEM_PYTHON, "-m", "venv", "--without-pip", ".venv"], check=True)
    (packages,) = project.glob(".venv/lib/*/site-packages")
    zipfile.ZipFile(wheel(project, "sample")).extractall(packages)
    code = f"!pip install --no-index {wheel(project, 'sample', 2)}\nimport sample; sample.VERSION"
    with sfw.Sandbox() as box, box.session(interpreter=".venv/bin/python") as session:
        assert session.run(code, timeout=120, check=True).value == 2
        session.restart()
        assert session.run("!python -c 'import sample; print(sample.VERSION)'").stdout == b"2\n"


def test_pip_in_an_image(project, tmp_path):
    layout = python_layout(tmp_path / "layout")
    subprocess.run(
        [sys.executable, "-m", "sfw_sandbox", "image", "import", layout, "py"], check=True
    )
    with sfw.Sandbox(sfw.Config(image="py")) as box, box.session() as session:
        failed = session.run("%pip install sample\nprint(1)", text=True)
        assert (failed.exit_code, failed.stdout, "no pip" in failed.stderr) == (1, "", True)
        pip = next(Path("/usr/share/python-wheels").glob("pip-*.whl"))
        box.files.write(str(pip), pip.read_bytes())
        code = f"%pip install --no-index {wheel(project, 'wanted')}\nimport wanted; wanted.VERSION"
        assert session.run(code, timeout=120, check=True).value == 1


def test_a_package_that_arrives_is_found(box, project):
    path = wheel(project / "wheels", "arrival")
    with box.session(interpreter=SYSTEM_PYTHON) as session:
        unpack = f"zipfile.ZipFile({str(path)!r}).extractall(site.USER_SITE)"
        assert (
            session.run(f"import site, zipfile; {unpack}; import arrival; arrival.VERSION").value
            == 1
        )
    with box.session("js", workdir="/tmp") as session:
        box.files.write("/tmp/node_modules/other.js", "")
        for code in ("require('sample')", "await import('sample')"):
            assert b"Cannot find" in session.run(code).stderr
        box.files.write("/tmp/node_modules/sample/package.json", json.dumps({"main": "lib.js"}))
        box.files.write("/tmp/node_modules/sample/lib.js", "module.exports = 7")
        assert session.run("require('sample')", check=True).value == 7
        assert session.run("(await import('sample')).default", check=True).value == 7
