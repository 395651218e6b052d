"""Real tools on small real projects, with no flags but those that the work itself calls for."""

import os
import sys
from pathlib import Path

import pytest


@pytest.fixture
def developer(own_sfw):
    """With the toolchains of whoever runs the tests."""
    own_sfw.env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    own_sfw.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))
    return own_sfw


def succeeds(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_gcc_and_make(sfw):
    sfw.write("a.c", '#include <stdio.h>\nint main(void) { puts("built"); }')
    sfw.write("Makefile", "run: a\n\t./a\n")
    assert succeeds(sfw.sh("cc -o /tmp/a a.c && /tmp/a")) == "built\n"
    assert succeeds(sfw("run", "--rw=.", "make", "-s")) == "built\n"


def test_pytest_in_a_venv(developer):
    developer.write("test_a.py", "def test_a(tmp_path):\n    (tmp_path / 'a').write_text('a')")
    assert "1 passed in" in succeeds(developer("run", "pytest"))
    developer.write("pytest.ini", "[pytest]\nfilterwarnings = error")
    for flags in ([], ["-p", "no:cacheprovider"], ["-o", "cache_dir=own"]):
        assert "1 passed in" in succeeds(developer("run", "pytest", *flags))


def test_multiprocessing(sfw):
    code = "import multiprocessing as m; print(m.Pool(2).map(abs, [-1, -2]), m.Manager().list([1]))"
    assert succeeds(sfw.py(code)) == "[1, 2] [1]\n"


def test_npm_test_and_node_under_a_small_cap(developer):
    developer.write("package.json", '{"scripts": {"test": "node --test"}}')
    developer.write("a.test.js", "require('node:test')('a', () => {})")
    assert "pass 1" in succeeds(developer("run", "npm", "test"))
    assert succeeds(developer("run", "-m", "256", "node", "-p", "6 * 7")) == "42\n"


def test_cargo(developer):
    developer.write("Cargo.toml", '[package]\nname = "a"\nversion = "0.1.0"')
    developer.write("src/main.rs", 'fn main() { println!("built"); }')
    succeeds(developer.host("cargo", "generate-lockfile", "--offline"))
    assert succeeds(developer("run", "cargo", "run", "-q")) == "built\n"
