"""`sfw-sandbox code`."""

import json
import os
from typing import Any

import click

from ... import ArtifactRules, CodeResult, Foreground
from ..._config.config import config_from
from ..._config.errors import SandboxError
from ..._config.limits import parse_limit
from ..._config.options import SNIPPET, Options
from ..._config.text import parse_json
from ..._sys.clipboard import GuardedWriter
from .. import options, printing
from ..jobs import in_foreground
from ..profiled import with_profile


def artifact_rules(given: Options) -> ArtifactRules:
    fields: dict[str, Any] = {
        "max_count": given.max_artifacts,
        "max_bytes": given.max_artifact_size,
        "extensions": given.artifact_types,
    }
    return ArtifactRules(**{name: text for name, text in fields.items() if text is not None})


def compile_limits(given: Options) -> dict[str, Any]:
    if given.compile_timeout is None:
        return {}
    return {"timeout": parse_limit("timeout", given.compile_timeout, "--compile-timeout")}


def _arguments(text: str | None) -> object:
    try:
        return parse_json(os.fsencode(text)) if text else None
    except ValueError as error:
        raise SandboxError(f"""--args is not JSON ({error}); write it as '{{"a": 1}}'""") from None


@click.command("code", cls=options.Grouped)
@click.option(
    "--lang",
    metavar="NAME",
    help="python, node, bash, c, cpp, go, rust or java. By default, from the extension.",
)
@click.option("--args", metavar="JSON", help="The arguments for main.")
@click.option(
    "--interpreter", metavar="PROGRAM", help="Instead of the interpreter or compiler on PATH."
)
@click.option("--artifacts", type=options.PATH, metavar="DIR", help="Save the artifacts here.")
@options.of(SNIPPET)
@options.mode
@options.profile
@options.sandbox(total_memory_mib="512", timeout="30s", max_output="1m")
@options.foreground
@options.named("as_json", "Print the verdict, output, value and artifacts as JSON.")
@click.argument("file", type=options.PATH)
def command(
    file: str,
    lang: str | None,
    args: str | None,
    interpreter: str | None,
    artifacts: str | None,
    mode: str,
    **given: Any,
) -> int:
    """Run a snippet of source code; FILE may be - for stdin.

    In Python and JavaScript, main is called and its value printed as JSON after the output, unless
    the script calls main itself. It starts in a private directory, and does not see the working
    directory unless --cwd is given.
    What it writes to artifacts/ there is collected. At the timeout it gets INT, then KILL.
    """
    chosen = with_profile(Options(**given))

    def work(foreground: Foreground) -> None:
        result = foreground.run_file(
            file,
            config_from(chosen),
            lang=lang,
            args=_arguments(args),
            interpreter=interpreter,
            artifacts=artifact_rules(chosen),
            artifact_directory=artifacts,
            mode=mode,
            compile_limits=compile_limits(chosen),
        )
        printing.say_some("left out", foreground.left_out)
        if not chosen.as_json:
            _show(result, is_quiet=chosen.quiet or bool(artifacts), clipboard=chosen.clipboard)

    return in_foreground(chosen, work)


def _show(result: CodeResult, *, is_quiet: bool, clipboard: bool) -> None:
    if result.compile and not result.compile.ok:
        with GuardedWriter(2, clipboard=clipboard) as stderr:
            stderr.write(result.compile.stdout + result.compile.stderr)
    if result.has_value and result.called_main:
        print(json.dumps(result.value))
    if result.artifacts and not is_quiet:
        printing.say(f"{len(result.artifacts)} artifact(s) not saved; add --artifacts DIR")
    # An error's message has named the first.
    unsaid = result.refused_artifacts[1:] if result.status == "error" else result.refused_artifacts
    printing.say_some("refused", [f"{item['name']}: {item['reason']}" for item in unsaid])
