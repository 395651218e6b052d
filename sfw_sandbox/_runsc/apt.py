"""Taking Debian's signed runsc package through the machine's own mirror, as any user.

apt runs with private lists and caches, and checks signatures and hashes as it always does.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

from .._config.errors import SandboxError
from .._config.types import Progress
from .._sys import host

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_TIMEOUT = 600


def is_available() -> bool:
    return all(map(shutil.which, ("apt-get", "dpkg-deb")))


def fetch(work: Path, progress: Progress) -> Path:
    if not is_available():
        raise SandboxError("this machine has no apt")
    for directory in ("lists/partial", "cache/archives/partial", "hooks", "runtime"):
        (work / directory).mkdir(parents=True)
    # The machine's hooks would clean its own caches and wake its daemons.
    hooks = ("Pre-Invoke", "Post-Invoke", "Post-Invoke-Success")
    (work / "apt.conf").write_text("".join(f"#clear APT::Update::{hook};\n" for hook in hooks))
    private = ["-c", str(work / "apt.conf"), "-o", "APT::Sandbox::User=" + host.account()[0]]
    for option in (f"Dir::State::lists={work}/lists", f"Dir::Cache={work}/cache"):
        private += ["-o", option]
    private += ["-o", "Acquire::Languages=none", "-o", "APT::Get::AllowUnauthenticated=false"]
    private += ["-o", "Acquire::Retries=3"]
    if source := _backports(work):
        (work / "sources.list").write_text(source)
        private += ["-o", f"Dir::Etc::sourcelist={work}/sources.list"]
        private += ["-o", f"Dir::Etc::sourceparts={work}/hooks"]
    progress("Reading the package lists", 0, None)
    # One broken source among many fails the update, yet the package may be in another.
    _run(["apt-get", *private, "update"], work, check=False)
    progress("Downloading the runsc package", 0, None)
    _run(["apt-get", *private, "download", "runsc"], work)
    _run(["dpkg-deb", "-x", str(next(work.glob("runsc_*.deb"))), "package"], work)
    for name in ("runsc", "gvisor-bin"):
        for found in (work / "package").glob(f"usr/bin/{name}"):
            found.rename(work / "runtime" / name)
    return work / "runtime"


def _backports(work: Path) -> str | None:
    """On Debian 12 and its relatives, sources lines for backports on the same mirrors."""
    listing = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    mirrors = re.findall(r"^(?:bookworm|oldstable) (\S+)$", _run(listing, work), re.MULTILINE)
    # Other vendors name a suite after the release too; theirs simply fail Debian's signature.
    mirrors = sorted(set(mirrors))
    if not mirrors or not os.path.exists(_KEYRING):
        return None
    return "".join(f"deb [signed-by={_KEYRING}] {uri} bookworm-backports main\n" for uri in mirrors)


def _run(command: list[str], work: Path, *, check: bool = True) -> str:
    try:
        done = subprocess.run(
            command,
            cwd=work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_TIMEOUT,
            env=os.environ | {"LC_ALL": "C"},
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"{command[0]} did not finish in {_TIMEOUT} seconds") from None
    if check and done.returncode:
        raise SandboxError(done.stderr.strip().rpartition("\n")[2] or f"{command[0]} failed")
    return done.stdout
