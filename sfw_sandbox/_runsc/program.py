"""The package as the worker runs it: compiled on the host into one file.

Inside, files are read-only and each one opened is slow, so importing from the installed directory
would be slow at best, and would compile at every boot where the installer left no `.pyc` files.
"""

from __future__ import annotations

import marshal
import os
import sys

from .._fs import cache
from .._wire import layout

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

START = (
    f"import marshal;m=marshal.loads(open({layout.PROGRAM!r},'rb',0).read());"
    "exec(marshal.loads(m['sfw_sandbox._worker.loader']));start(m)"
)
_stamp: list[object] = []


def _sources() -> list[str]:
    inside = [
        f"{part}/{name}"
        for part in ("_wire", "_worker")
        for name in sorted(os.listdir(f"{PACKAGE}/{part}"))
        if name.endswith(".py")
    ]
    return ["__init__.py", "__main__.py", *inside]


def stamp() -> list[object]:
    """Changes whenever the worker would. Taken once, since an upgrade does not change us."""
    if not _stamp:
        statuses = [os.stat(f"{PACKAGE}/{name}") for name in _sources()]
        _stamp[:] = [sys.hexversion, *((status.st_ino, status.st_ctime_ns) for status in statuses)]
    return _stamp


def compiled() -> bytes:
    current = stamp()
    program: bytes | None = cache.load("worker", PACKAGE, current)
    if program is None:
        modules = {}
        for name in _sources():
            module = f"sfw_sandbox/{name}".removesuffix(".py").removesuffix("/__init__")
            with open(f"{PACKAGE}/{name}", "rb") as file:
                code = compile(file.read(), name, "exec", dont_inherit=True, optimize=2)
            modules[module.replace("/", ".")] = marshal.dumps(code)
        program = marshal.dumps(modules)
        cache.store("worker", PACKAGE, current, program)
    return program
