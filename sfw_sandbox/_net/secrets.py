"""Reading `--secret`: the hosts that each is for, its value, and its placeholder."""

import hashlib
import importlib.util
import os
import re
from collections.abc import Mapping

from .._config.config import Secret
from .._config.errors import SandboxError
from .._runsc.plan import SHORTEST_SECRET, Swap
from . import netrules

_LONGEST = 16 << 10
_CONTROL = re.compile(r"[\x00-\x08\n-\x1f\x7f]")


def require_extra(flag: str) -> None:
    if not importlib.util.find_spec("cryptography"):
        raise SandboxError(
            f"{flag} needs cryptography; install sfw-sandbox with its [secrets] extra"
        )


def swap_for(secret: Secret) -> Swap:
    """The placeholder is the same in every run, so a program may keep it in its settings."""
    for text in secret.hosts:
        host = netrules.parse_rule(text, f"host for --secret {secret.name}").host
        if host.startswith("*") and host.count(".") < 2:
            raise SandboxError(
                f"--secret {secret.name}@{text} would send the value to anyone's server; name the "
                "host that it is for, or *.example.com"
            )
    digest = hashlib.sha256(secret.name.encode()).hexdigest()
    return Swap(secret.name, f"sfw-placeholder-{digest[:24]}", list(secret.hosts))


def value_of(secret: Secret, variables: Mapping[str, str]) -> str:
    """No message here may quote it."""
    name = secret.name
    value = (variables.get(name, "") if secret.value is None else secret.value).strip()
    if not value:
        raise SandboxError(f"--secret {name} has no value; export {name}, or add an --env-file")
    if not fits_a_header(value):
        raise SandboxError(
            f"the value of {name} has a line break or a control character, or is over 16 KiB, so "
            "it cannot go into a header; check it"
        )
    if len(os.fsencode(value)) < SHORTEST_SECRET:
        raise SandboxError(
            f"the value of {name} is under {SHORTEST_SECRET} bytes, too short to be told from "
            "other text in a reply; pass it with -e"
        )
    return value


def fingerprint(values: Mapping[str, object], salt: str) -> str:
    """Jobs have the same placeholder for any token. This is stored, so it is slow to guess from."""
    text = ascii(sorted(values.items())).encode()
    return hashlib.scrypt(text, salt=os.fsencode(salt), n=1 << 14, r=8, p=1, dklen=8).hex()


def fits_a_header(value: str) -> bool:
    return len(value) <= _LONGEST and not _CONTROL.search(value)
