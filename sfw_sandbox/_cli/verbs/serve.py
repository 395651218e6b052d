"""`sfw-sandbox serve`."""

import os
import secrets
from contextlib import closing
from functools import partial
from typing import Any

import click

from ... import Config, SandboxError, dry_run
from ..._config import text
from ..._config.caller import Caller
from ..._config.config import config_from
from ..._config.errors import require_extra
from ..._config.limits import parse_limit, pool_size
from ..._config.options import Options
from ..._fs.hostpath import HostPath, open_input, untrusted_for
from ..._sys import system
from .. import options, printing
from ..planview import announce
from ..profiled import for_pool, with_profile
from .batch import settings_for

_TOKEN_VARIABLE = "SFW_SANDBOX_TOKEN"
_LONGEST_TOKEN = 4096


@click.command("serve", cls=options.Grouped)
@click.option(
    "--listen",
    default="127.0.0.1:8377",
    show_default=True,
    metavar="ADDRESS:PORT|unix:PATH",
    help="Port 0 picks one.",
)
@click.option(
    "--token-file",
    type=options.PATH,
    metavar="FILE",
    help=f"Read the token here, not from {_TOKEN_VARIABLE}. With neither, one is made.",
)
@click.option(
    "--max-queue",
    type=click.IntRange(0),
    metavar="N",
    help="Jobs that may wait.  [default: 128; any number for /fusion and /ragflow]",
)
@click.option(
    "--max-body", metavar="SIZE", help="Of JSON.  [default: 32m; 150m for /fusion and /ragflow]"
)
@options.pooled(memory="512; 2048 or more for /fusion")
@options.named("quiet", "Log no requests.")
def command(
    listen: str,
    token_file: str | None,
    max_queue: int | None,
    max_body: str | None,
    jobs: int | None,
    reuse: int,
    python: str,
    node: str,
    mode: str,
    **given: Any,
) -> None:
    """Answer jobs over HTTP, and print the URL.

    POST /v1/jobs takes a line of batch. The back ends of the Go playground, RAGFlow and
    SandboxFusion are under /playground, /ragflow and /fusion. A client needs the token, and can
    only lower these limits. The working directory is not mounted unless --cwd is given. After
    TERM, running jobs finish.
    """
    require_extra("serve", "starlette", "uvicorn")
    import asyncio

    from ..._serve.http import server
    from ..._serve.http.listening import Listener
    from ..._serve.http.service import Bounds

    chosen = for_pool(with_profile(Options(**given)))
    config = _for_serving(chosen)
    token = _given_token(token_file, config)
    if token_file not in (None, "-"):
        config = config.replace(hide=[*config.hide, token_file])
    announce(facts := dry_run(["true"], config), chosen)
    if _TOKEN_VARIABLE in facts["env"]:
        raise SandboxError(f"jobs would see {_TOKEN_VARIABLE}; take it out of -e and --env-file")
    body = None
    if max_body is not None:
        body = parse_limit("max_output", max_body, "--max-body") or 1 << 50
    bounds = Bounds(pool_size(jobs, reuse), max_queue, body)
    system.allow_many_descriptors()
    with closing(Listener(_resolved(listen, config))) as listener:
        if not (token or listener.path):
            token = secrets.token_hex(24)
            printing.say(f"the token is {token}; set {_TOKEN_VARIABLE} to choose one")
        if not (listener.path or listener.is_loopback):
            printing.say("warning: the token crosses the network in the clear; put TLS in front")
        asyncio.run(
            server.serve(
                listener,
                config,
                settings_for(chosen, python, node, mode),
                bounds,
                reuse,
                token,
                log=partial(printing.notify, quiet=chosen.quiet),
                on_ready=lambda: print(listener.url, flush=True),
            )
        )


def _for_serving(chosen: Options) -> Config:
    """Every job is stopped as a snippet is, which the playground's protocol needs too."""
    if chosen.cow or chosen.from_id or chosen.pass_fds:
        printing.say("a server takes no cow, from or pass-fd, so the profile's are left out")
    chosen = chosen.replace(
        cow=None,
        from_id=None,
        pass_fds=(),
        cwd=chosen.repo if chosen.cwd is None else chosen.cwd,
        stop_signal=chosen.stop_signal or "INT",
        kill_after=chosen.kill_after or "250ms",
    )
    return config_from(chosen)


def _given_token(path: str | None, config: Config) -> str | None:
    token = os.environ.pop(_TOKEN_VARIABLE, "").strip()
    if path is not None:
        with open_input(path, config) as file:
            try:
                token = text.decode(file.read(4 * _LONGEST_TOKEN + 16)).strip()
            except ValueError as error:
                raise SandboxError(f"cannot read --token-file {path}: {error}") from None
    elif not token:
        return None
    if not 0 < len(token) <= _LONGEST_TOKEN or not (token.isascii() and token.isprintable()):
        raise SandboxError(
            f"invalid token in {path or _TOKEN_VARIABLE}: write one line of up to "
            f"{_LONGEST_TOKEN} printable ASCII characters"
        )
    return token


def _resolved(listen: str, config: Config) -> str:
    kind, _, path = listen.partition(":")
    if kind != "unix" or not path:
        return listen
    return "unix:" + HostPath(path, "--listen", untrusted_for(config, Caller()), writes=True).real
