"""Letting a Python tool put itself in the sandbox."""

import os
import sys

from .._config.caller import Caller
from .._config.config import Config, Mount, checked_config
from .._config.errors import SandboxError, printable
from .._fs.toolchains import program_path
from .._runsc.program import PACKAGE
from .._sys import paths
from .._wire import layout
from .foreground import Foreground


def is_sandboxed() -> bool:
    """Whether this process runs inside sfw-sandbox. A stray `SFW_SANDBOX_ID` is not enough."""
    return layout.marker_matches(os.fsencode(os.environ.get(layout.ID_VARIABLE, "")))


def reexec(config: Config | None = None) -> None:
    """Call this first in a tool's `main()`. Inside a sandbox it returns at once.

    Outside, it runs the same program with the same arguments, stdio and signals in a sandbox,
    and exits as that run did. The interpreter, the program and its import path are mounted
    read-only. Unlike the rest of the API it takes over the process, so it needs the main thread.
    """
    if is_sandboxed():
        return
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    with Foreground() as foreground:
        config = _with_own_code(checked_config(config))
        foreground.run(_own_command(), config, interpreters=[sys.executable])
    if foreground.result.message and sys.stderr:
        print(f"sfw-sandbox: {printable(foreground.result.message)}", file=sys.stderr)
    raise SystemExit(foreground.result.exit_code)


def _own_command() -> list[str]:
    if not sys.argv or sys.argv[0] in ("", "-"):
        raise SandboxError("reexec cannot rerun a program read from stdin; save it to a file")
    command = [program_path(sys.executable), *sys.orig_argv[1:]]
    # The script may be named relative to a directory that the sandbox does not start in.
    position = len(command) - len(sys.argv)
    if command[position] == sys.argv[0] and os.path.exists(sys.argv[0]):
        command[position] = os.path.abspath(sys.argv[0])
    return command


def _with_own_code(config: Config) -> Config:
    caller = Caller()
    directories = [os.path.realpath(entry) for entry in sys.path if os.path.exists(entry or ".")]
    prefixes = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]
    extra = [directory for directory in directories if not paths.within_any(directory, prefixes)]
    # Editable installs can load packages from directories that are not on the import path.
    main = sys.modules["__main__"]
    own = [PACKAGE, getattr(main, "__file__", PACKAGE)]
    for name, module in list(sys.modules.items()):
        if "." not in name and isinstance(where := vars(module).get("__path__"), list):
            own += [path for path in where if os.path.exists(path)]
    wanted = [directory for directory in extra if not caller.is_broad(directory)]
    if config.cwd is False:
        wanted = [directory for directory in wanted if not paths.within(caller.cwd, directory)]
    shown = [*wanted, *prefixes]
    wanted += [path for path in own if not paths.within_any(os.path.realpath(path), shown)]
    named = [mount for mount in config.mounts if isinstance(mount, Mount) and not mount.destination]
    covered = [os.path.realpath(mount.source) for mount in named]
    mounts = [
        Mount(path)
        for path in dict.fromkeys(wanted)
        if not paths.within_any(os.path.realpath(path), covered)
    ]
    env = [f"PYTHONPATH={':'.join(extra)}"] if extra else []
    return config.replace(mounts=[*mounts, *config.mounts], env=[*env, *config.env])
