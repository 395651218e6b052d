"""The verbs that follow what runs in the background, from `ps` to `prune`."""

import shlex
from typing import Any

import click

from ... import Run, Status, prune, ps
from ..._config.errors import SandboxError, WaitTimeoutError, printable, shortened
from ..._config.limits import parse_limit
from ..._config.result import EXIT_CODES, STREAMS
from ..._config.units import SIGNAL_NAMES
from ..._net.netrules import authority
from ..._serve import encoding
from ..._sys.clipboard import GuardedWriter
from .. import options, printing, tables

_STYLES = {"running": "green", "exited": ""}
_WIDEST_COMMAND = 60


def state(entry: Status) -> str:
    number = {"exited": entry.exit_code, "signaled": entry.signal}.get(entry.status)
    changes = f", {printing.counted(entry.changes)}" if entry.changes else ""
    if entry.changes and entry.changes.get("incomplete"):
        changes += " (incomplete)"
    return entry.status + ("" if number is None else f" {number}") + changes


def _row(entry: Status) -> list[str]:
    memory = entry.memory_mib or entry.peak_memory_mib
    command = shlex.join(entry.command) or ("-" if entry.kind == "run" else f"({entry.kind})")
    if entry.sandbox:
        command = f"(in {entry.sandbox}) {command}"
    return [
        entry.id,
        tables.Styled(state(entry), _STYLES.get(entry.status, "red")),
        tables.age(entry.created_at),
        f"{memory:.0f} MiB" if isinstance(memory, int | float) and memory else "-",
        shortened(command, _WIDEST_COMMAND),
    ]


@click.command("ps")
@options.as_json
def ps_command(as_json: bool) -> None:
    """List background runs, sandboxes, change sets and spares.

    The memory is that in use while it runs, and its peak afterwards.
    """
    found = ps()
    if as_json:
        printing.print_json([entry.to_dict() for entry in found])
        return
    tables.show(["ID", "STATE", "AGE", "MEMORY", "COMMAND"], [_row(entry) for entry in found])
    for entry in found:
        if entry.status == "damaged":
            printing.say(str(entry.message))
        elif entry.status == "running" and entry.message:
            printing.say(f"{entry.id}: {entry.message}")


@click.command("status")
@options.as_json
@options.id_argument
def status_command(run_id: str, as_json: bool) -> None:
    """Say whether a run is running, how it ended, or that it is lost."""
    status = Run(run_id).status()
    if as_json:
        printing.print_json(status.to_dict())
        return
    print(state(status))
    print(f"stdout {status.stdout_bytes} bytes, stderr {status.stderr_bytes} bytes")
    for link in status.ports or ():
        print(f"port {link['port']} is at {authority(link['host_address'], link['host_port'])}")
    for line in filter(None, (status.message, *(f"hint: {hint}" for hint in status.hints))):
        print(printable(line))


@click.command("logs")
@options.flag("-f", "--follow", help="Go on until the run has ended.")
@click.option("--stream", type=click.Choice(STREAMS), help="Print only this stream, on stdout.")
@click.option("--offset", metavar="SIZE", help="Skip this many bytes.")
@click.option("--max-bytes", metavar="SIZE", help="Stop after this many bytes.")
@options.named("clipboard")
@options.flag("--json", "as_json", help="Print JSON with the next offset; with -f, a line a chunk.")
@options.id_argument
def logs_command(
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


@click.command("wait")
@click.option("-t", "--timeout", metavar="DURATION", help="Give up with 124; the run goes on.")
@options.as_json
@options.id_argument
def wait_command(run_id: str, timeout: str | None, as_json: bool) -> int:
    """Wait for a run to end, and exit with its code."""
    run = Run(run_id)
    try:
        result = run.wait(None if timeout == "none" else timeout, output=False)
        printing.explain(result, is_reported=as_json)
        code = result.exit_code
    except SandboxError as error:
        timed_out = isinstance(error, WaitTimeoutError)
        if not timed_out and run.status().status != "lost":
            raise
        printing.say(str(error))
        code = EXIT_CODES["timeout" if timed_out else "error"]
    if as_json:
        printing.print_json(run.status().to_dict())
    return code


@click.command("kill")
@click.option(
    "-s",
    "--signal",
    default="TERM",
    show_default=True,
    metavar="NAME",
    help=f"One of {', '.join(SIGNAL_NAMES)}.",
)
@options.as_json
@options.id_argument
def kill_command(run_id: str, signal: str, as_json: bool) -> None:
    """Send a signal to every process of a run or sandbox."""
    delivered = Run(run_id).kill(signal)
    if as_json:
        printing.print_json({"id": run_id, "delivered": delivered})
    elif not delivered:
        printing.say(f"{run_id} has already ended")


@click.command("rm")
@options.flag("-f", "--force", help="End it if it is live; accept an id that has not started yet.")
@options.as_json
@options.id_arguments
def rm_command(ids: tuple[str, ...], force: bool, as_json: bool) -> int:
    """Remove runs, sandboxes or change sets.

    For 60 minutes a removed id starts nothing, so a late retry is harmless. Ending a live --cow
    sandbox keeps its changes; remove it again to discard them.
    """
    outcomes: list[dict[str, Any]] = []
    for run_id in ids:
        try:
            removed = Run(run_id).remove(force=force)
        except SandboxError as error:
            printing.say(str(error))
            outcomes.append({"id": run_id, "removed": False, **printing.failure_fields(error)})
            continue
        outcomes.append({"id": run_id, "removed": removed})
        if not removed:
            printing.announce_changes(Run(run_id).status().changes)
    if as_json:
        printing.print_json(outcomes)
    return 125 if any("error" in outcome for outcome in outcomes) else 0


@click.command("prune")
@click.option("--older-than", default="0", metavar="DURATION", help="Keep what ended since.")
@options.flag("-f", "--force", help="Also remove change sets that were not applied.")
@options.as_json
def prune_command(older_than: str, force: bool, as_json: bool) -> None:
    """Remove ended runs, applied change sets and spares, and print their ids.

    A change set with work that was not applied is kept and named, unless you add --force.
    """
    kept: list[str] = []
    removed = prune(older_than, force=force, on_kept=kept.append)
    if as_json:
        printing.print_json({"removed": removed, "kept": kept})
        return
    if removed:
        print("\n".join(removed), flush=True)
    why = "for work that was not applied; `apply` it, `rm` it, or add --force"
    printing.say_some("kept", [f"{kept_id} {why}" for kept_id in kept])
