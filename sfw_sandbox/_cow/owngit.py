"""Running git on the host, with no settings but ours.

A repository's own settings can name programs, and those of a sandbox's are the command's work.
"""

import os
import shutil
import subprocess

from .._config.caller import Caller
from .._config.errors import SandboxError, printable

_LONGEST_SECONDS = 600


def _program() -> str:
    """The system's, or else one on PATH that is not the project's."""
    search = [os.defpath, *filter(os.path.isabs, os.get_exec_path())]
    for found in filter(None, (shutil.which("git", path=directory) for directory in search)):
        if found.startswith(("/usr/", "/bin/")) or not Caller().passes_through_project(found):
            return found
    raise SandboxError("git is not installed on the host; install it")


def run(
    directory: str, *words: str, input: bytes = b"", check: bool = True, **variables: str
) -> subprocess.CompletedProcess[bytes]:
    """`directory` is one of ours, and git's directory if the command needs one."""
    program = _program()
    env = {"PATH": f"{os.path.dirname(program)}:{os.defpath}", "HOME": directory, "LC_ALL": "C"}
    env |= {"GIT_DIR": directory, "GIT_CONFIG_NOSYSTEM": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
    try:
        done = subprocess.run(
            [program, *words],
            cwd=directory,
            env=env | variables,
            input=input,
            capture_output=True,
            timeout=_LONGEST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise SandboxError(f"git {words[0]} took over {_LONGEST_SECONDS} s") from None
    if check and done.returncode:
        said = os.fsdecode(done.stderr).strip().partition("\n")[0][:300]
        raise SandboxError(f"git {words[0]} failed ({printable(said)})")
    return done
