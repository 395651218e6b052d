"""`sfw-sandbox cache`."""

import click

from ... import list_caches, remove_caches
from ..._config.errors import SandboxError
from .. import options, printing, tables


@click.group("cache", no_args_is_help=False)
def command() -> None:
    """List and remove the homes that --cache keeps.

    They are in $XDG_CACHE_HOME/sfw-sandbox/homes: one for each project, or for each --cache-key.
    """


@command.command("list")
@options.as_json
def list_all(as_json: bool) -> None:
    """List the caches, with their size, project and last use."""
    found = list_caches()
    if as_json:
        printing.print_json(found)
        return
    rows = [
        [
            cache["key"],
            tables.size(cache["size_bytes"]),
            "in use" if cache["in_use"] else f"{tables.age(cache['last_used_at'])} ago",
            cache["project"] or "-",
        ]
        for cache in found
    ]
    tables.show(["KEY", "SIZE", "LAST USE", "PROJECT"], rows)


@command.command("rm")
@options.flag("--all", "every", help="Remove every cache that is not in use.")
@click.option("--older-than", metavar="DURATION", help="Remove those unused for this long.")
@options.as_json
@click.argument("key", required=False)
def remove(key: str | None, every: bool, older_than: str | None, as_json: bool) -> None:
    """Remove a cache, by default this project's, and print its key."""
    if key is not None and every:
        raise SandboxError("--all would remove more than the key names; give only one of them")
    removed = remove_caches(key, older_than=older_than or (0 if every else None))
    if as_json:
        printing.print_json({"removed": removed})
    elif removed:
        print("\n".join(removed))
