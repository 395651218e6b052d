"""`sfw-sandbox code`."""

from __future__ import annotations

import json
import os
from typing import Any

import click

from ..._code import artifacts, snippets
from ..._engine import execute
from ..._engine.sources import Machine, prepare
from ..._launch.foreground import Foreground
from ..._model.errors import SandboxError, describe
from ..._model.result import Result
from ..._schema import encoding
from .. import options, printing, running
from ..settings import config_from


def artifact_rules(given: dict[str, Any]) -> artifacts.ArtifactRules:
    names = {
        "max_count": "max_artifacts",
        "max_bytes": "max_artifact_size",
        "extensions": "artifact_types",
    }
    chosen = {field: given[name] for field, name in names.items() if given[name] is not None}
    return artifacts.ArtifactRules(**chosen)


def _snippet(file: str, given: dict[str, Any]) -> snippets.Snippet:
    extension = os.path.splitext(file)[1][1:].lower()
    if not given["lang"] and extension and extension not in snippets.LANGUAGES:
        raise SandboxError(f"cannot tell the language of {file}; add --lang python or --lang node")
    lang = given["lang"] or extension or "python"
    try:
        with options.open_input(file, config_from(given)) as source:
            code = source.read(snippets.LARGEST_CODE + 1)
        args = given["args"] and encoding.parse_json(os.fsencode(given["args"]))
    except OSError as error:
        raise SandboxError(f"cannot read {describe(error)}; check the path") from None
    except ValueError as error:
        raise SandboxError(f"""--args is not JSON ({error}); write it as '{{"a": 1}}'""") from None
    # The caller's Python is the one on PATH, not the one that this tool was installed with.
    default = "python3" if snippets.LANGUAGES.get(lang.lower()) == "python" else None
    name = "the code on stdin" if file == "-" else file
    return snippets.Snippet(
        code, lang, args, given["interpreter"] or default, artifact_rules(given), name
    )


@click.command("code")
@click.option("--lang", metavar="python|node", help="By default, from the extension, or python.")
@click.option("--args", metavar="JSON", help="The arguments for main.")
@click.option("--interpreter", metavar="PROGRAM", help="Instead of python3 or node from PATH.")
@click.option("--artifacts", type=options.PATH, metavar="DIR", help="Save the artifacts here.")
@options.artifact_rules
@options.sandbox(memory="512")
@options.job(timeout="30s", output="1m", workdir=False)
@options.reporting
@options.flag("--json", "as_json", help="Print the verdict, output, value and artifacts as JSON.")
@click.argument("file", type=options.PATH)
def command(file: str, **given: Any) -> int:
    """Run a Python or JavaScript snippet; FILE may be - for stdin.

    If it defines main, that is called, and its value is printed as JSON after the output. It
    starts in a private directory, and does not see the working directory unless --cwd is given.
    What it writes to artifacts/ there is collected. At the timeout it gets INT, then KILL.
    """

    def work(foreground: Foreground) -> Result:
        config, snippet = config_from(given), _snippet(file, given)
        runsc, plan = prepare(snippets.without_cwd(config), snippet.programs())
        directory = given["artifacts"] and artifacts.ArtifactDirectory(given["artifacts"], plan)
        plan = running.protect_report(plan, given)
        running.announce(plan, given)
        foreground.hold_signals()
        with Machine(runsc, plan) as machine:
            handle = machine.ready_in(foreground)
            order = snippet.job(handle, config, None, None)
            machine.begin()
            process = execute.start_in(
                foreground, handle, order, given["as_json"], [snippet.channel]
            )
            result = machine.conclude(
                snippet.conclude(process, execute.finish_in(foreground, process))
            )
        if directory:
            printing.say_some("left out", directory.save(result.artifacts))
        if not given["as_json"]:
            _show(result, given)
        return result

    return running.run_in_front(work, given)


def _show(result: snippets.CodeResult, given: dict[str, Any]) -> None:
    if result.has_value:
        print(json.dumps(result.value))
    if result.artifacts and not given["artifacts"] and not given["quiet"]:
        printing.say(f"{len(result.artifacts)} artifact(s) not saved; add --artifacts DIR")
    unsaid = result.refused_artifacts[result.status == "error" :]
    printing.say_some("refused", [f"{item['name']}: {item['reason']}" for item in unsaid])
