"""The `sfw-sandbox` command group."""

import importlib
import io
import sys
from typing import cast

import click

from .. import __version__
from .._config.errors import SandboxError
from . import options

GROUPS = {
    "Run a command, and review what it wrote": ("run", "shell", "diff", "apply"),
    "Set up": ("setup", "doctor", "profile", "cache", "image"),
    "For agents and graders": ("mcp", "code", "batch", "serve"),
    "Keep a sandbox for many commands": ("create", "exec", "cp", "allow", "commit"),
    "Follow what runs in the background": ("ps", "status", "logs", "wait", "kill", "rm", "prune"),
}
VERBS = tuple(verb for verbs in GROUPS.values() for verb in verbs)
# The verbs that share a file.
_FILES = {
    "changes": ("diff", "apply"),
    "setup": ("setup", "doctor"),
    "sandboxes": GROUPS["Keep a sandbox for many commands"],
    "records": GROUPS["Follow what runs in the background"],
}


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(VERBS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in VERBS:
            return None
        file = next((name for name, verbs in _FILES.items() if cmd_name in verbs), cmd_name)
        module = importlib.import_module(f".verbs.{file}", __package__)
        if cmd_name == "run":
            return cast(click.Command, module.make_command())
        command: click.Command = getattr(module, f"{cmd_name}_command", None) or module.command
        return command

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, VERBS))
        for title, verbs in GROUPS.items():
            commands = filter(None, (self.get_command(ctx, verb) for verb in verbs))
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{c.name:{width}}", c.get_short_help_str(80)) for c in commands]
                )
        with formatter.section("Options"):
            formatter.write_dl(options.groups(self, ctx)["Options"])


@click.group(
    "sfw-sandbox",
    cls=_Verbs,
    invoke_without_command=True,
    subcommand_metavar="COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def group(context: click.Context) -> int:
    """Run untrusted commands under gVisor, with no Docker, root or daemon.

    In a project, put `sfw-sandbox run --` before a command. If runsc is missing, `setup` gets it.
    """
    if context.invoked_subcommand is None:
        click.echo(context.get_help(), err=True)
    return 125


def invoke(words: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For locales that cannot spell a name.
    try:
        code = group.main(words, prog_name="sfw-sandbox", standalone_mode=False)
    except click.ClickException as error:
        verb = words[0] if words and words[0] in VERBS else ""
        problem = " ".join(error.format_message().split()).rstrip(".")
        context = error.ctx if isinstance(error, click.UsageError) else None
        command = context.command_path if context else f"sfw-sandbox {verb}".strip()
        message = f"{problem}; see `{command} --help`"
        _report_usage_error(verb, words[1:], message)
        raise SandboxError(message) from None
    except click.Abort:
        raise KeyboardInterrupt from None
    return int(code or 0)


def _report_usage_error(verb: str, words: list[str], message: str) -> None:
    """Bad usage is an outcome too, wherever `--report` can still be made out."""
    command = group.get_command(click.Context(group), verb)
    if command:
        lenient = command.make_context(
            verb, words, resilient_parsing=True, ignore_unknown_options=True
        )
        if isinstance(path := lenient.params.get("report"), str):
            from .jobs import report_failure

            report_failure(path, SandboxError(message))
