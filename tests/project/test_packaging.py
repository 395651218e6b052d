import shutil
import subprocess
import sys
import zipfile

import pytest
from harness import ROOT


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted work is tested too."""
    folder = tmp_path_factory.mktemp("source") / "repository"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "tests"))
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Test"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installation_outside_the_checkout_runs(own_sfw, repository, source):
    pip = [sys.executable, "-m", "pip", "-q"]
    requirement = f"git+file://{repository}"
    if source == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", own_sfw.base, repository], check=True)
        (requirement,) = own_sfw.base.glob("*.whl")
        assert "sfw_sandbox/py.typed" in zipfile.ZipFile(requirement).namelist()
    venv = own_sfw.base / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = ["--python", venv / "bin/python", "install", "--no-compile", requirement]
    subprocess.run([*pip, *install], check=True)
    (own_sfw.base / "link").symlink_to(venv)
    done = own_sfw.host(own_sfw.base / "link/bin/sfw-sandbox", "run", "--", "dmesg")
    assert "gVisor" in done.stdout
    for shipped in ("man/man1/sfw-sandbox-run.1", "zsh/site-functions/_sfw-sandbox"):
        assert (venv / "share" / shipped).exists()


def test_man_pages_and_completions_match_the_cli():
    check = [sys.executable, ROOT / "scripts/generate.py", "--check"]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_bash_completes_an_option(own_sfw):
    script = f"""
        source {ROOT}/completions/sfw-sandbox.bash
        COMP_WORDS=(sfw-sandbox run --tmp-) COMP_CWORD=2
        _sfw_sandbox_completion sfw-sandbox
        echo $COMPREPLY"""
    assert own_sfw.bash(script).stdout == "--tmp-mib\n"
