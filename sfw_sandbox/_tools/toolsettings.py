"""What passes in of the user's settings for package managers, Go and git."""

from __future__ import annotations

from .._config.value import Value

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .._fs.gitconfig import GitSettings

HOME_FILES = (".npmrc", ".yarnrc", ".bunfig.toml")


class ToolSettings(Value):
    """env, files: what to set and to generate inside. left_out: names of settings, by tool."""

    env: Mapping[str, str] = {}
    files: Mapping[str, str] = {}
    left_out: Mapping[str, list[str]] = {}
    # Hints for the end of every run.
    remarks: Sequence[str] = ()
    # The host's files that went into it, and the variables that those refer to.
    read: Sequence[str] = ()
    referred: Sequence[str] = ()
    # By their names in the home, for the tools that read no other.
    home_files: Mapping[str, str] = {}
    # The allowed places for which the user has a login that is not used.
    unused_logins: Sequence[str] = ()

    def left_out_with(self, git: GitSettings) -> dict[str, list[str]]:
        return {**self.left_out, "git": [*git.left_out, *self.left_out.get("git", ())]}
