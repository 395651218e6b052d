"""`sfw-sandbox cp`."""

import click

from ... import Sandbox
from ..._model.checks import is_valid_id
from ..._model.errors import SandboxError
from ..._model.limits import parse_limit
from .. import options, printing, tables


def _split(side: str) -> tuple[str | None, str]:
    sandbox_id, colon, path = side.partition(":")
    return (sandbox_id, path or ".") if colon and is_valid_id(sandbox_id) else (None, side)


@click.command("cp")
@click.option("--max-size", default="1g", show_default=True, metavar="SIZE", help="Refuse more.")
@click.option("--max-files", default="100000", show_default=True, metavar="N", help="Refuse more.")
@options.as_json
@click.argument("source", type=options.PATH, metavar="SRC")
@click.argument("destination", type=options.PATH, metavar="DST")
def command(source: str, destination: str, max_size: str, max_files: str, as_json: bool) -> None:
    """Copy files or directories into or out of a long-lived sandbox.

    One side is ID:PATH; write ./a:b for a local name with a colon. An existing directory is copied
    into, and DIR/. means its contents. Special files, and on the way out links that lead out of
    the copy, are left out and named.
    """
    (from_id, origin), (to_id, target) = _split(source), _split(destination)
    if (from_id is None) == (to_id is None):
        raise SandboxError("exactly one side must be ID:PATH, as in: sfw-sandbox cp a.txt ID:/tmp")
    max_bytes = parse_limit("bytes", max_size, "--max-size")
    max_count = parse_limit("count", max_files, "--max-files")
    files = Sandbox.connect(from_id or to_id or "").files
    copied = 0
    with tables.progress(in_bytes=True) as show:

        def progress(done: int, total: int | None) -> None:
            nonlocal copied
            copied = done
            show("Copying", done, total)

        copy = files.download if from_id else files.upload
        left_out = copy(origin, target, max_bytes=max_bytes, max_files=max_count, progress=progress)
    if as_json:
        printing.print_json({"bytes": copied, "left_out": left_out})
    else:
        printing.say_some("left out", left_out)
