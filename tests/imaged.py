"""Putting small images into a test's own store."""

import functools
import io
import re
import socket
import subprocess
import tarfile
from pathlib import Path
from urllib.parse import urlsplit

import images

PYTHON = "/usr/bin/python3"


def store_busybox(sfw, *entries, name="bb", **settings):
    """With further `entries` in a layer of their own. Returns the flag that chooses it."""
    more = [images.layer(*entries)] if entries else []
    return store_layout(sfw, images.busybox_layout(sfw.base / name, *more, **settings), name)


def store_python(sfw, *entries, name="py"):
    return store_layout(sfw, python_layout(sfw.base / "python-layout", *entries), name)


def store_layout(sfw, layout, name):
    done = sfw("image", "import", layout, name)
    assert done.returncode == 0, done
    return f"--image={name}"


def python_layout(path, *entries):
    """Busybox, and a copy of the host's Python at /opt/python."""
    layers = [images.busybox_layer(), _python(), images.layer(*entries)]
    return images.layout(path, layers, {"Env": ["PATH=/opt/python/bin:/bin"]}, compression=None)


@functools.cache
def _python():
    ask = [PYTHON, "-c", "import os; print(os.path.dirname(os.__file__))"]
    library = Path(subprocess.check_output(ask, text=True).strip())
    modules = [
        path for path in library.glob("lib-dynload/*") if re.search("ssl|json|ctypes", path.name)
    ]
    needed = subprocess.check_output(["ldd", PYTHON, *modules], text=True)
    left_out = re.compile(r"/(test|config-[^/]*|distutils|lib2to3|ensurepip|pydoc_data|idlelib)$")
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", dereference=True) as archive:
        archive.add(PYTHON, "opt/python/bin/python3")
        for path in sorted(set(re.findall(r"\s(/\S+) \(", needed))):
            archive.add(path)
        archive.add(
            library,
            f"opt/python/lib/{library.name}",
            filter=lambda member: None if left_out.search(member.name) else member,
        )
    return data.getvalue()


def mirror_flags():
    """A mirror may have a private address, which must be allowed by itself."""
    ask = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    places = subprocess.check_output(ask, text=True).split()
    places += re.findall(
        r'(?i)proxy "(\S+)"', subprocess.check_output(["apt-config", "dump"], text=True)
    )
    flags = set()
    for url in map(urlsplit, places):
        port = f":{url.port}" if url.port else ""
        try:
            address = socket.gethostbyname(url.hostname or "")
        except OSError:
            address = url.hostname  # Only a proxy knows it.
        flags |= {f"--allow-net={host}{port}" for host in (url.hostname, address) if url.hostname}
    return sorted(flags)
