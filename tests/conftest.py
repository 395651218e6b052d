import collections
import contextlib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import images
import pytest
from harness import ROOT, Cli, eventually, processes_of
from hypothesis import HealthCheck, settings

import sfw_sandbox
from sfw_sandbox._config.caller import Caller
from sfw_sandbox._runsc import runsc as runtimes

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Needs no account, which is how many containers run too.
ORDINARY_UID = 23456
USERS = ["root", "ordinary"] if os.geteuid() == 0 else ["ordinary"]
# The ordinary user again, with the `unshare` short cut unavailable.
WITHOUT_UNSHARE = "without_unshare"
OWN_PROGRAM = Path(sys.executable).with_name("sfw-sandbox")


def pytest_configure():
    """Give the programs that tests start default signals, however pytest itself was started.

    A script's `&` ignores INT and QUIT, and nohup ignores HUP. That is inherited across exec, and
    the launcher honours it. A handler that does nothing shields pytest alike, but is not inherited.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # Python ignores PIPE and XFSZ itself, and subprocess restores them.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            shielded = number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
            signal.signal(number, (lambda *_: None) if shielded else signal.SIG_DFL)


@pytest.fixture(scope="session")
def runsc():
    """The real runtime. Without one, every sandbox test fails here."""
    return runtimes.find(Caller()).path


def _install(venv):
    """Copy the package onto the system's Python, and return the command."""
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/python3*/site-packages")
    needed = ("click", "cryptography", "h11", "pathspec", "psutil", "rich", "pygments", "tomli_w")
    for package in ("sfw_sandbox", *needed):
        source = Path(importlib.util.find_spec(package).origin).parent
        # With the bytecode, which the ordinary user could not write, and would make at each start.
        shutil.copytree(source, packages / package, ignore=shutil.ignore_patterns("*.pyc.*"))
    (cffi,) = ROOT.glob(".venv-test/system/_cffi_backend.*")
    shutil.copy(cffi, packages)
    compiled = [packages / "sfw_sandbox", packages / "click"]
    subprocess.run([venv / "bin/python", "-m", "compileall", "-q", *compiled], check=True)
    program = venv / "bin/sfw-sandbox"
    program.write_text(f"#!{venv}/bin/python\nfrom sfw_sandbox.__main__ import main\nmain()\n")
    program.chmod(0o755)
    return program


@pytest.fixture(scope="session")
def public_install(runsc):
    """The package on the system's Python, and runsc, where any user can reach them."""
    with tempfile.TemporaryDirectory(prefix="sfw-public-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        shutil.copy(runsc, folder / "runsc")
        if (helpers := Path(runsc).with_name("gvisor-bin")).is_dir():
            shutil.copytree(helpers, folder / "gvisor-bin")
        yield _install(folder / "venv"), folder / "runsc"


@pytest.fixture(scope="session")
def install_without_unshare(public_install):
    """A second copy that cannot find `unshare`, and so starts runsc as on Ubuntu 24.04.

    The copy itself is changed, so that supervisors go without the short cut too.
    """
    _, runsc = public_install
    venv = runsc.with_name("venv-without-unshare")
    program = _install(venv)
    (module,) = venv.glob("lib/python3*/site-packages/sfw_sandbox/_runsc/command.py")
    module.write_text(module.read_text().replace('"/usr/bin/unshare"', '"/nonexistent"'))
    subprocess.run([venv / "bin/python", "-m", "compileall", "-qf", module], check=True)
    return program, runsc


def pytest_addoption(parser):
    parser.addoption(
        "--every-user", action="store_true", help="repeat each test as root, and without unshare"
    )


def pytest_generate_tests(metafunc):
    """Choose who runs the command: an ordinary user, and others where a mark says it matters."""

    def is_marked(name):
        return metafunc.config.getoption("every_user") or metafunc.definition.get_closest_marker(
            name
        )

    more = [WITHOUT_UNSHARE] if is_marked(WITHOUT_UNSHARE) else []
    if "sfw" in metafunc.fixturenames:
        users = USERS if is_marked("as_root") else ["ordinary"]
        metafunc.parametrize("sfw", users + more, indirect=True)
    if "own_sfw" in metafunc.fixturenames and more:
        metafunc.parametrize("own_sfw", ["self", *more], indirect=True)


@pytest.fixture(scope="session")
def public_folder():
    """For what the ordinary user must be able to read."""
    with tempfile.TemporaryDirectory(prefix="sfw-images-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def busybox_layout(public_folder):
    return images.busybox_layout(public_folder / "busybox")


@pytest.fixture(scope="session")
def debian_layout(public_folder):
    return images.debian_layout(public_folder / "debian")


@pytest.fixture(scope="session")
def registry():
    with images.Registry() as running:
        yield running


@pytest.fixture(scope="session")
def token_registry():
    with images.Registry("token") as running:
        yield running


@pytest.fixture(scope="session")
def basic_registry():
    with images.Registry("basic") as running:
        yield running


@pytest.fixture(scope="session")
def lend_cache():
    """Hands the compiled worker and the like from one test's state directory to the next."""

    @contextlib.contextmanager
    def lend(state, owner):
        kept = Path(name, owner)
        if kept.exists():
            state.mkdir(0o700)
            kept.rename(state / "cache")
        yield
        # A test with two state directories hands on only one cache.
        if (state / "cache").is_dir() and not (state / "cache").is_symlink() and not kept.exists():
            (state / "cache").rename(kept)

    with tempfile.TemporaryDirectory(prefix="sfw-caches-") as name:
        yield lend


def _cli(request, variant):
    program, runsc = OWN_PROGRAM, request.getfixturevalue("runsc")
    uid = ORDINARY_UID if os.geteuid() == 0 and variant not in ("root", "self") else None
    if variant == WITHOUT_UNSHARE:
        program, runsc = request.getfixturevalue("install_without_unshare")
    elif uid:
        program, runsc = request.getfixturevalue("public_install")
    with tempfile.TemporaryDirectory(prefix="sfw-") as name:
        cli = Cli(Path(name), program, runsc, uid)
        with _caching(request, cli.state, variant):
            yield cli
            eventually(lambda: _ends_daemons(cli))


def _ends_daemons(cli):
    """Whether nothing is left running, once the supervisors and keepers have been told to end."""
    if cli.processes() and (sockets := list(cli.state.glob("runs/[!.]*/socket"))):
        cli("rm", "--force", *(path.parent.name for path in sockets))
    return not cli.processes()


def _caching(request, state, owner):
    if request.node.get_closest_marker("fresh_state"):
        return contextlib.nullcontext()
    return request.getfixturevalue("lend_cache")(state, owner)


@pytest.fixture
def sfw(request):
    """The command, as an ordinary user and maybe as root. Nothing may be left running."""
    yield from _cli(request, request.param)


@pytest.fixture
def own_sfw(request):
    """The command as whoever runs the tests, for where the user makes no difference."""
    yield from _cli(request, getattr(request, "param", "self"))


@pytest.fixture
def project(request, tmp_path, monkeypatch, runsc):
    """For the Python API: this process, in a project, home and state folder of its own."""
    folder = tmp_path / "home" / "project"
    folder.mkdir(parents=True)
    for name in [name for name in os.environ if name.startswith("SFW_") or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    # These would lead to the real user's images and logins.
    for name in ("XDG_DATA_HOME", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(folder.parent))
    monkeypatch.setenv("PATH", "/usr/local/bin:/usr/bin:/bin")
    monkeypatch.setenv("SFW_SANDBOX_RUNSC", runsc)
    monkeypatch.setenv("SFW_SANDBOX_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.chdir(folder)
    with _caching(request, tmp_path / "state", "self"):
        yield folder
        eventually(lambda: not processes_of(tmp_path / "state"))


@pytest.fixture
def state(project, tmp_path):
    return tmp_path / "state"


@pytest.fixture
def reached():
    """For a property test: note each case that it is meant to meet. Each must come up thrice."""
    counts = collections.Counter()
    yield lambda case, is_met=True: counts.update({case: bool(is_met)})
    assert counts and min(counts.values()) >= 3, counts


@pytest.fixture
def box(project):
    with sfw_sandbox.Sandbox() as sandbox:
        yield sandbox
