"""Starting a helper process that belongs to nobody: a supervisor, or the keeper of a spare."""

from __future__ import annotations

import os
import sys

from .._config.errors import SandboxError, describe
from .._fs import state
from .._runsc.program import PACKAGE
from .._store.connection import Connection
from .._sys import forking, system
from .._sys.cpython import sockets
from .._wire.signals import signal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

# It forks at once, so that the caller has no child to reap and no session in common with it.
_START = (
    "import os,sys;os.fork() and os._exit(0);os.setsid();os.chdir('/');sys.path+=sys.argv[3:];"
    "__import__(sys.argv[1],fromlist=['main']).main()"
)
_KEPT_VARIABLES = ("LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH")


def start(module: str, libraries: Sequence[str] = ()) -> Connection:
    """Run `main()` of one of our modules, with only the returned connection, as its stdin.

    Isolated mode keeps it from importing anything out of the untrusted working directory.
    """
    state_path = state.directory()
    paths = [os.path.dirname(PACKAGE)]
    for name in libraries:
        import importlib.util

        found = importlib.util.find_spec(name)
        if found and found.origin:
            place = os.path.dirname(found.origin)
            paths.append(os.path.dirname(place) if found.submodule_search_locations else place)
    options = ["-IS", *(["-Xutf8"] if sys.flags.utf8_mode else [])]
    command = [
        sys.executable,
        *options,
        "-c",
        _START,
        f"{__package__}.{module}",
        state_path,
        *dict.fromkeys(paths),
    ]
    env = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    ours, theirs = forking.private_socket_pair(sockets.SOCK_STREAM)
    try:
        pid = system.spawn(command, env | {state.VARIABLE: state_path}, theirs.fileno(), os.devnull)
    except OSError as error:
        ours.close()
        raise SandboxError(f"cannot start a supervisor ({describe(error)}); try again") from None
    finally:
        theirs.close()
    system.Task(lambda: system.reap(pid))
    return Connection(ours)


def parent_connection() -> Connection:
    """In the helper: the connection to whoever started it."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    connection = Connection(sockets.socket(fileno=os.dup(0)))
    os.dup2(1, 0)
    return connection
