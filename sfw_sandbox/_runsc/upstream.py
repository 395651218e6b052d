"""Taking gVisor's own release tarball, checked against its published SHA-512."""

import hashlib
import http.client
import os
import shutil
import tarfile
import urllib.request
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from .._model.errors import SandboxError

# Told what is happening and, during a download, the bytes so far and in all.
Progress = Callable[[str, int, int | None], None]

URL_VARIABLE = "SFW_SANDBOX_RELEASE_URL"
_RELEASES = "https://storage.googleapis.com/gvisor/releases/release/latest"
_LARGEST = 1 << 30


def fetch(work: Path, progress: Progress) -> Path:
    base = os.environ.get(URL_VARIABLE, "").strip().rstrip("/") or _RELEASES
    url = f"{base}/{os.uname().machine}/gvisor.tar.bz2"
    try:
        with urllib.request.urlopen(url + ".sha512", timeout=30) as response:
            expected = response.read(128).decode("ascii", "replace").lower()
        actual = _download(url, work / "release", progress)
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise SandboxError(f"cannot download {url}: {getattr(error, 'reason', error)}") from None
    if actual != expected:
        raise SandboxError(f"{url} does not match its SHA-512")
    progress("Unpacking", 0, None)
    try:
        _unpack(work / "release", work / "runtime")
    except (tarfile.TarError, EOFError) as error:
        raise SandboxError(f"{url} is not a readable archive: {error}") from None
    return work / "runtime"


def _download(url: str, target: Path, progress: Progress) -> str:
    digest = hashlib.sha512()
    with urllib.request.urlopen(url, timeout=30) as response, open(target, "wb") as file:
        total = response.length
        while file.tell() < _LARGEST and (chunk := response.read(1 << 20)):
            digest.update(chunk)
            file.write(chunk)
            progress("Downloading gVisor", file.tell(), total)
    return digest.hexdigest()


def _unpack(archive: Path, directory: Path) -> None:
    """Keep runsc and `gvisor-bin/`, whose helpers it looks for beside itself."""
    with tarfile.open(archive, "r:bz2") as tar:
        for member in tar:
            parts = PurePosixPath(member.name).parts
            wanted = parts == ("runsc",) or (parts[:1] == ("gvisor-bin",) and ".." not in parts)
            if wanted and member.isfile() and (content := tar.extractfile(member)):
                target = directory.joinpath(*parts)
                target.parent.mkdir(parents=True, exist_ok=True)
                with open(target, "wb") as file:
                    shutil.copyfileobj(content, file)
                target.chmod(0o755)
