"""Explaining why a sandbox did not boot."""

import json
import os
import re

from .._config.errors import printable
from .._fs import state
from .._sys import host

_NAMESPACE_FAILURE = re.compile(
    r"(re-executing self|fork/exec /proc/self/exe|starting (gofer|sandbox)|unshare).*"
    r"(operation not permitted|permission denied|no space left|invalid argument)",
    re.IGNORECASE,
)
_NOISE = re.compile(r"goroutine \d|\s|[\w./*()\[\]]+\(.*\)$|created by |Traceback|$")


def is_vague(cause: str) -> bool:
    return not cause or "cannot read client sync file" in cause


def logged_cause(directory: str) -> str:
    """runsc's first real complaint. Its last is usually just that a child hung up."""
    debug = host.read_text(directory + "/debug", 1 << 20)
    causes = re.findall(r"(?m)(?:FATAL ERROR: |^panic: )(.+)", debug)
    for line in host.read_text(directory + "/errors").splitlines():
        try:
            causes.append(str(json.loads(line)["msg"]))
        except (ValueError, KeyError, TypeError):
            continue
    output = host.read_text(directory + "/output").splitlines()
    causes += [line for line in output if not _NOISE.match(line)]
    causes.sort(key=is_vague)
    return printable(causes[0].strip().partition("\n")[0][:300]) if causes else ""


def namespace_obstacle(runsc: str, root: str = "") -> tuple[str, str] | None:
    """The setting of this machine that is most likely to forbid user namespaces, and its fix."""

    def setting(name: str) -> str:
        return host.read_text(f"{root}/proc/sys/{name.replace('.', '/')}").strip()

    for name, value in (
        ("user.max_user_namespaces", 15000),
        ("kernel.unprivileged_userns_clone", 1),
    ):
        if setting(name) == "0":
            return f"the sysctl {name} is 0", f"run `sudo sysctl -w {name}={value}`"
    in_container = any(os.path.exists(root + p) for p in ("/.dockerenv", "/run/.containerenv"))
    if re.search(r"^Seccomp:\s*2", host.read_text(root + "/proc/self/status"), re.MULTILINE):
        return (
            "a seccomp filter such as Docker's default profile forbids them",
            "start the container with `--security-opt seccomp=unconfined "
            "--security-opt apparmor=unconfined`",
        )
    name = "kernel.apparmor_restrict_unprivileged_userns"
    if setting(name) == "1":
        return (
            "AppArmor restricts them",
            f"run `sudo sysctl -w {name}=0`, or give {runsc} an AppArmor profile with `userns,`",
        )
    if in_container:
        return "this container forbids them", "start it with `--privileged`"
    return None


def lacks_namespaces(cause: str, runsc: str, root: str = "") -> bool:
    denied = re.search(r"operation not permitted|permission denied", cause, re.IGNORECASE)
    obstacle = namespace_obstacle(runsc, root)
    # AppArmor lets the namespace be made, and refuses the first mount in it instead.
    is_confined = denied and obstacle and "AppArmor" in obstacle[0]
    return bool(_NAMESPACE_FAILURE.search(cause) or is_confined)


def explain(cause: str, runsc: str, root: str = "") -> tuple[str, str]:
    """What went wrong and what to do, given what runsc logged."""
    said = f" (runsc: {cause})" if cause else ""
    if lacks_namespaces(cause, runsc, root):
        obstacle = namespace_obstacle(runsc, root)
        reason, fix = obstacle or ("they are forbidden here", "allow unprivileged user namespaces")
        return f"gVisor needs user namespaces, but {reason}{said}", fix
    if cause.startswith("probe:"):
        return f"this runsc is too old{said}", "run `sfw-sandbox setup`"
    if "unable to remap stdios" in cause:
        return (
            "runsc cannot boot with this many mounts, as it takes only about 230",
            "mount or hide a directory that holds several of them",
        )
    if "no space left" in cause.lower():
        return f"the sandbox did not boot{said}", f"free some space for {state.path()}"
    return (
        f"the sandbox did not boot{said}",
        "check any mounts that you added, or try another runsc with `sfw-sandbox setup --force`",
    )
