"""Finding a build's context, its Dockerfile and its ignore file on the host."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

from .._config.caller import Caller
from .._config.config import Config
from .._config.errors import SandboxError, printable
from .._fs.hostpath import HostPath, open_input, untrusted_for
from .._sys import paths
from . import dockerfile
from .context import Context, Folder
from .hidden import Hidden
from .ignoring import IgnoreRules

_USUAL_NAMES = ("Dockerfile", "dockerfile")
_IGNORE = ".dockerignore"


@contextmanager
def opened(
    directory: str, file: str | None, config: Config
) -> Iterator[tuple[Context, dockerfile.Dockerfile]]:
    caller = Caller()
    top = HostPath(directory, "the context", untrusted_for(config, caller), caller).real
    try:
        folder = Folder(top)
    except OSError as error:
        raise SandboxError(
            f"cannot use {printable(directory)} as the context: {error.strerror}; name a directory"
        ) from None
    with closing(folder):
        hidden = Hidden(top, config, caller)
        if mask := hidden.around_top():
            raise SandboxError(
                f"the context is in {printable(mask.hides)}, which is hidden ({mask.reason}); "
                "build from another directory"
            )
        context = Context(folder, hidden)
        if file is None:
            usual = next((name for name in _USUAL_NAMES if folder.entry("/" + name)), "Dockerfile")
            file, inside = os.path.normpath(os.path.join(directory, usual)), "/" + usual
        else:
            inside = "" if file == "-" else _within(top, caller.absolute(file))

        def read(ending: str) -> bytes | None:
            if inside:
                return context.read(inside + ending)
            if ending and not os.path.isfile(caller.absolute(file + ending)):
                return None
            with open_input(file + ending, config) as stream:
                return stream.read(dockerfile.LARGEST_FILE + 1)

        name = "stdin" if file == "-" else printable(file)
        if (text := read("")) is None:
            raise SandboxError(
                f"there is no {name}, or it is a symlink that leads out of the context; name the "
                "Dockerfile with -f"
            )
        parsed = dockerfile.parse(text, name)
        if (own := read(_IGNORE)) is not None:
            context.ignore(IgnoreRules(own, name + _IGNORE))
        elif shared := context.read("/" + _IGNORE):
            context.ignore(IgnoreRules(shared))
        yield context, parsed


def _within(top: str, path: str) -> str:
    """What is left of a path once it has entered the context, whose symlinks the host must not
    follow. It is empty if the path leads elsewhere.
    """
    names = path.split("/")
    for end in range(1, len(names) + 1):
        real, rest = paths.trace("/".join(names[:end]))[0], names[end:]
        if paths.within(real, top) and ".." not in rest:
            return "/".join([paths.rebase(real, top, "/").rstrip("/"), *rest]) or "/"
    return ""
