"""Taking one of gVisor's own releases, checked against its published SHA-512."""

import hashlib
import http.client
import os
import re
import shutil
import tarfile
import time
import urllib.error
import urllib.request
from pathlib import Path, PurePosixPath

from .._config.errors import SandboxError
from .._config.types import Progress
from .plan import NEWEST_TESTED, SUPPORTED_FROM

URL_VARIABLE = "SFW_SANDBOX_RELEASE_URL"
_RELEASES = "https://storage.googleapis.com/gvisor/releases/release"
# Earlier releases have no tarball, and their runsc needs no other file.
_TARBALLS_FROM = 20260721
_LARGEST = 1 << 30
_PAUSES = (0.2, 0.8, 2.0)
# Any other refusal below 500 would only be repeated.
_BUSY = (http.HTTPStatus.REQUEST_TIMEOUT, http.HTTPStatus.TOO_MANY_REQUESTS)


class _MissingError(SandboxError):
    """The server has no such file for us."""


def checked_release(release: str | int | None) -> str:
    """The name of a release's directory: a date, maybe with a point number, or "latest"."""
    name = str(NEWEST_TESTED if release is None else release)
    if not re.fullmatch(r"latest|20[0-9]{6}(\.[0-9]{1,3})?", name):
        raise SandboxError(
            f"invalid --release {name[:50]!r}: use a date such as {NEWEST_TESTED}, or latest"
        )
    if (date_of(name) or SUPPORTED_FROM) < SUPPORTED_FROM:
        raise SandboxError(f"the release {name} is too old; use {SUPPORTED_FROM} or a later one")
    return name


def date_of(release: str) -> int | None:
    return None if release == "latest" else int(release[:8])


def fetch(release: str, work: Path, progress: Progress) -> Path:
    is_bare = (date_of(release) or _TARBALLS_FROM) < _TARBALLS_FROM
    file = f"{os.uname().machine}/{'runsc' if is_bare else 'gvisor.tar.bz2'}"
    mirror = os.environ.get(URL_VARIABLE, "").strip().rstrip("/")
    url, download, runtime = f"{mirror or _RELEASES}/{release}/{file}", work / "file", work / "bin"
    try:
        _download_patiently(url, download, progress)
    except _MissingError as missing:
        if not mirror:
            raise
        try:  # A mirror may be the directory of a single release.
            _download_patiently(url := f"{mirror}/{file}", download, progress)
        except _MissingError:
            raise missing from None
    runtime.mkdir()
    if is_bare:
        download.rename(runtime / "runsc").chmod(0o755)
        return runtime
    progress("Unpacking", 0, None)
    try:
        _unpack(download, runtime)
    except (tarfile.TarError, EOFError) as error:
        raise SandboxError(f"{url} is not a readable archive: {error}") from None
    return runtime


def _download_patiently(url: str, target: Path, progress: Progress) -> None:
    """The checksum is fetched anew each time, since `latest` may have moved on."""
    for pause in (0, *_PAUSES):
        time.sleep(pause)
        try:
            with urllib.request.urlopen(url + ".sha512", timeout=30) as response:
                expected = response.read(128).decode("ascii", "replace").lower()
            if _download(url, target, progress) == expected:
                return
            failure = f"{url} does not match its SHA-512"
        except (OSError, ValueError, http.client.HTTPException) as error:
            failure = f"cannot download {url}: {getattr(error, 'reason', error)}"
            if _is_missing(error):
                raise _MissingError(failure) from None
    raise SandboxError(failure)


def _is_missing(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        error.close()
        return error.code < http.HTTPStatus.INTERNAL_SERVER_ERROR and error.code not in _BUSY
    return isinstance(getattr(error, "reason", error), FileNotFoundError)


def _download(url: str, target: Path, progress: Progress) -> str:
    digest = hashlib.sha512()
    with urllib.request.urlopen(url, timeout=30) as response, open(target, "wb") as file:
        total = getattr(response, "length", None)  # A file: URL has none.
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
