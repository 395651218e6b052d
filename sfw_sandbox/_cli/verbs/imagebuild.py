"""`sfw-sandbox image build`."""

import os
import sys
from contextlib import ExitStack
from functools import cache, partial
from typing import Any

import click

from ... import CommandError, build_image
from ..._config.config import config_from
from ..._config.limits import Limits
from ..._config.options import TABLE, Options
from ..._wire.writing import write_all
from .. import options, printing, tables
from ..profiled import with_profile

_NETWORK = ("allow_net", "network", "secrets", "index_credentials", "forward")
_LIMITS = tuple(name for name in Limits._fields if name != "timeout")
_OWN = ("timeout", "pull", "show", "hide", "profile", "quiet", "as_json")
# These have no flag here, but a profile's apply.
_FROM_PROFILES = ("stop_signal", "kill_after", "on_max_output", "no_toolchains")


def _shared(function: options.Function) -> options.Function:
    for name in reversed((*_NETWORK, *_LIMITS)):
        help = "What one step may write, polled." * (name == "disk")
        function = options.named(name, help)(function)
    return function


@click.command("build", cls=options.Grouped)
@click.option("-t", "--tag", required=True, metavar="NAME", help="Store the image under this name.")
@click.option(
    "-f",
    "--file",
    type=options.PATH,
    metavar="FILE",
    help="The Dockerfile, or - for stdin.  [default: DIR/Dockerfile]",
)
@click.option(
    "--build-arg",
    "arguments",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Set an ARG, by default to your variable's value. The steps can read it.",
)
@click.option("--target", metavar="STAGE", help="Build this stage, and not the last.")
@options.flag("--no-cache", "is_fresh", help="Do every step again.")
@click.option("--timeout", metavar="DURATION", help="Wall time of each step.  [default: none]")
@options.named("pull", "When to ask a base image's registry for it.", "missing")
@options.named("show", "Copy a secret, such as .env, as it is.")
@options.named("hide", "Copy these files empty. Patterns are as in .gitignore.")
@_shared
@options.profile
@options.named("quiet", "Drop the steps' lines and notices, and their output unless one fails.")
@options.as_json
@click.argument("directory", metavar="DIR", type=options.PATH)
def command(
    directory: str,
    tag: str,
    file: str | None,
    arguments: tuple[str, ...],
    target: str | None,
    is_fresh: bool,
    **given: Any,
) -> int:
    """Build an image from a Dockerfile, and print its id.

    Each RUN is a sandbox with only the network that these options give. COPY reads from DIR, where
    secrets are as empty as `run` shows them. Unchanged steps are cached. If a step fails, its exit
    code is ours.
    """
    chosen = _for_build(with_profile(Options(**given)))
    notify = partial(printing.notify, quiet=chosen.quiet)
    with ExitStack() as bar:
        drawn = tables.progress(in_bytes=True, enabled=not chosen.quiet)
        start_bar = cache(partial(bar.enter_context, drawn))

        def say(line: str) -> None:
            bar.close()  # All pulls come before the first step.
            notify(line)

        try:
            image = build_image(
                tag,
                directory,
                dockerfile=file,
                build_args=_values(arguments),
                target=target,
                no_cache=is_fresh,
                config=config_from(chosen),
                output=None if chosen.quiet else sys.stderr,
                on_step=say,
                on_notice=say,
                progress=lambda *facts: start_bar()(*facts),
            )
        except CommandError as error:
            result = error.result
            write_all(2, result.stdout)
            printing.explain(result, quiet=chosen.quiet)
            if chosen.as_json:
                printing.print_json(result.to_dict())
            return result.exit_code
    if chosen.as_json:
        printing.print_json(image)
    else:
        print(image["id"])
    return 0


def _values(arguments: tuple[str, ...]) -> dict[str, str]:
    """A bare name that is not set leaves the ARG at its default, as in Docker."""
    pairs = (text.partition("=") for text in arguments)
    return {
        name: value if has_value else os.environ[name]
        for name, has_value, value in pairs
        if has_value or name in os.environ
    }


def _for_build(chosen: Options) -> Options:
    """Without what a step cannot have, which only a profile can have brought in."""
    unused = vars(chosen).keys() - {*_NETWORK, *_LIMITS, *_OWN, *_FROM_PROFILES}
    if keys := sorted(TABLE[name].key for name in unused):
        notice = f"a build takes no {' or '.join(keys)}, so that part of the profile is left out"
        printing.notify(notice, quiet=chosen.quiet)
    return chosen.replace(**{name: TABLE[name].unset for name in unused})
