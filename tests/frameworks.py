"""Running the eval frameworks' own programs, where there is no network but loopback."""

import os
import re
import shutil
from pathlib import Path

import images
from harness import ROOT, SYSTEM_PATH
from imaged import store_layout

PROGRAMS = ROOT / "tests/evals/programs"
GUIDE = (ROOT / "docs/evals.md").read_text()
VENV = ROOT / ".venv-evals"
_UP = 'PATH=$PATH:/usr/sbin:/sbin busybox ip link set lo up && exec "$@"'


def offline_command(sfw, *argv):
    assert (VENV / "bin/harbor").exists(), "run scripts/test, which installs the frameworks"
    sfw.env |= {"PATH": f"{VENV}/bin:{SYSTEM_PATH}", "HARBOR_TELEMETRY": "0"}
    sfw.env |= {"INSPECT_DISPLAY": "none", "LITELLM_LOCAL_MODEL_COST_MAP": "true"}
    unshare = ["unshare", "--net"] + ["--map-root-user"] * (os.geteuid() != 0)
    return [*unshare, "sh", "-c", _UP, "sh", *map(str, argv)]


def offline(sfw, *argv, **options):
    return sfw.host(*offline_command(sfw, *argv), timeout=170, **options)


def run_program(sfw, name, *arguments, **options):
    """It passes by exiting with 0, and leaving no sandbox and no image of its own."""
    done = offline(sfw, "python", PROGRAMS / name, *arguments, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert leftovers(sfw) == []
    return done.stdout


def example(start):
    """The guide's command that starts so, and the lines that it is shown to print."""
    return re.search(rf"(?ms)^\$ ({re.escape(start)}.*?)^```", GUIDE)[1].splitlines()


def leftovers(sfw):
    names = [image["name"] for image in sfw.json("image", "list", "--json")]
    return sfw.json("ps", "--json") + [name for name in names if not name or "sfw-eval" in name]


def store_base(sfw, *names):
    """Busybox, with the host's bash and /usr/bin/env."""
    bash = shutil.which("bash", path=SYSTEM_PATH)
    needed = re.findall(r"\s(/\S+) \(", sfw.host("ldd", bash).stdout)
    files = [images.file(path[1:], Path(path).read_bytes(), mode=0o755) for path in needed]
    more = images.layer(
        *files,
        images.file("bin/bash", Path(bash).read_bytes(), mode=0o755),
        images.symlink("usr/bin/env", "/bin/busybox"),
    )
    layout = images.busybox_layout(sfw.base / "base-layout", more)
    for name in names or ["base"]:
        store_layout(sfw, layout, name)
