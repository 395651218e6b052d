"""From parsed options and variables to a `Config`."""

from __future__ import annotations

import os

from .._model import limits
from .._model.config import Config, parse_mount
from .._model.errors import SandboxError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SAME_NAME = ("workdir", "cwd", "hide", "env", "network", "allow_net", "cow")


def config_from(options: dict[str, Any]) -> Config:
    """An option that the verb lacks, or that was not given, keeps the field's default."""
    mounts = [
        parse_mount(text, writable=name == "rw")
        for name in ("ro", "rw")
        for text in options.get(name, ())
    ]
    names = (*_SAME_NAME, "stop_signal", "kill_after")
    return Config(
        mounts=mounts,
        env_files=options.get("env_file", ()),
        toolchains=not options.get("no_toolchains"),
        limits=limits.from_flags(options, os.environ),
        **{name: options[name] for name in names if options.get(name) is not None},
    )


def wants_warm(options: dict[str, Any]) -> bool:
    text = os.environ.get("SFW_SANDBOX_WARM", "").strip()
    if options["warm"] is not None:
        return bool(options["warm"])
    if text.lower() not in ("", "0", "false", "no", "1", "true", "yes"):
        raise SandboxError(f"invalid SFW_SANDBOX_WARM {text!r}: write 1 or 0")
    return text.lower() in ("1", "true", "yes")
