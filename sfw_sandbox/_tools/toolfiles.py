"""Reading the user's settings for pip, uv, npm, cargo and Go, and writing those that pass in.

A setting keeps its rank. A variable stays a variable, and what a file said goes into the tool's
system-wide file, so the project's own settings still beat it. `toolkeys` says which settings pass,
and `indexes` which addresses.
"""

import os
from collections.abc import Callable

from .._config.caller import Caller
from .forcargo import cargo
from .forgo import go
from .fornode import bun, npm, yarn
from .forpython import pip, uv
from .indexes import Indexes
from .logins import Logins, read_netrc
from .reading import Tools
from .toolsettings import ToolSettings


def gather(
    caller: Caller,
    allows: Callable[[str, int], bool] | None,
    certificates: Callable[[str], str | None],
    logins: Logins | None = None,
    *,
    uses_logins: bool = False,
) -> ToolSettings:
    """`allows` is None without a network. `certificates` gives the path inside for a CA file.

    All of the user's logins are added to `logins`, whatever their hosts.
    """
    logins = logins or Logins()
    indexes = Indexes(allows, logins)
    tools = Tools(caller, indexes, certificates, logins, uses_logins)
    online = (pip, cargo, yarn, bun) if allows else ()
    for step in (*online, uv, npm, go, git, *([netrc] if allows else [])):
        indexes.tool = step.__name__
        step(tools)
    return tools.settings()


def git(tools: Tools) -> None:
    """Its files are `gitconfig`'s business."""
    variables = tools.variables("GIT_")
    count = 0
    for name in [name for name in variables if name.startswith("GIT_CONFIG_KEY_")]:
        key, value = variables.pop(name), variables.pop(name.replace("KEY", "VALUE"), "")
        limit, number = variables.get("GIT_CONFIG_COUNT", ""), name.rpartition("_")[2]
        is_used = limit.isdecimal() and number.isdecimal() and int(number) < int(limit)
        if is_used and tools.harmless("git", {key: value}):
            tools.env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
            tools.env["GIT_CONFIG_COUNT"] = str(count := count + 1)
    tools.env |= tools.harmless("git", variables)


def netrc(tools: Tools) -> None:
    path = tools.environ.get("NETRC") or f"{tools.caller.home}/.netrc"
    tools.logins.add_netrc(tools.parsed("netrc", os.path.expanduser(path), read_netrc))
