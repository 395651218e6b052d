"""`sfw-sandbox logs`."""

import click

from ... import Run
from ..._model.limits import parse_limit
from ..._model.result import STREAMS
from ..._schema import encoding
from ..._sys.clipboard import GuardedWriter
from .. import options, printing


@click.command("logs")
@options.flag("-f", "--follow", help="Go on until the run has ended.")
@click.option("--stream", type=click.Choice(STREAMS), help="Print only this stream, on stdout.")
@click.option("--offset", metavar="SIZE", help="Skip this many bytes.")
@click.option("--max-bytes", metavar="SIZE", help="Stop after this many bytes.")
@options.named("clipboard")
@options.flag("--json", "as_json", help="Print JSON with the next offset; with -f, a line a chunk.")
@options.id_argument
def command(
    run_id: str,
    follow: bool,
    stream: str | None,
    offset: str | None,
    max_bytes: str | None,
    clipboard: bool,
    as_json: bool,
) -> None:
    """Print a background run's output, byte for byte.

    Each stream goes to its namesake. --offset, --max-bytes and --json apply to one stream, which
    is stdout unless --stream is given. A terminal gets nothing that would reach its clipboard.
    """
    run = Run(run_id)
    position = parse_limit("offset", offset or 0, "--offset")
    most = parse_limit("bytes", max_bytes, "--max-bytes")
    streams = (stream or "stdout",) if stream or offset or max_bytes or as_json else STREAMS
    chunks = run.chunks(streams, offset=position, max_bytes=most, follow=follow)
    if not as_json:
        with (
            GuardedWriter(1, clipboard=clipboard) as first,
            GuardedWriter(2, clipboard=clipboard) as second,
        ):
            for name, data in chunks:
                (first if name == streams[0] else second).write(data)
        return
    held = bytearray()
    for _, data in chunks:
        if follow:
            _print_json(run_id, streams[0], position, data)
            position += len(data)
        else:
            held += data
    if not follow:
        _print_json(run_id, streams[0], position, held)


def _print_json(run_id: str, stream: str, offset: int, data: bytes | bytearray) -> None:
    place = {"stream": stream, "offset": offset, "next_offset": offset + len(data)}
    printing.print_json({"id": run_id, **place, **encoding.as_fields("data", data)})
