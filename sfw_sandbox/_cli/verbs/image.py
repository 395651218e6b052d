"""`sfw-sandbox image`."""

from typing import Any

import click

from ... import export_image, import_image, list_images, pull_image, remove_image
from ..._config.errors import SandboxError
from .. import options, printing, tables
from . import imagebuild


@click.group("image", no_args_is_help=False)
def command() -> None:
    """Get, build, list and remove the images that --image runs.

    They are in $XDG_DATA_HOME/sfw-sandbox/images. Names are Docker's, such as python:3.13 or
    example.com/team/app:1.0.
    """


command.add_command(imagebuild.command)


def _print_stored(image: dict[str, Any], as_json: bool) -> None:
    if as_json:
        printing.print_json(image)
    else:
        print(image["id"])


@command.command("pull")
@options.as_json
@click.argument("name")
def pull(name: str, as_json: bool) -> None:
    """Fetch an image from its registry, by tag or digest, and print its id.

    A login that Docker or Podman has stored is used if the registry asks for one.
    """
    with tables.progress(in_bytes=True) as progress:
        image = pull_image(name, progress=progress)
    _print_stored(image, as_json)


@command.command("import")
@options.as_json
@click.argument("path", type=click.Path(readable=False, allow_dash=True))
@click.argument("name")
def import_(path: str, name: str, as_json: bool) -> None:
    """Store an OCI layout or the output of `docker save` as NAME, and print its id.

    PATH is a directory, an archive that may be compressed, or - for stdin. If it holds several
    images, NAME must be the name of one.
    """
    with tables.progress(in_bytes=True) as progress:
        image = import_image(path, name, progress=progress)
    _print_stored(image, as_json)


@command.command("export")
@options.as_json
@click.argument("name")
@click.argument("file", type=click.Path(readable=False, allow_dash=True))
def export(name: str, file: str, as_json: bool) -> None:
    """Write an image as an OCI archive, which `docker load` reads too. FILE may be - for stdout."""
    if as_json and file == "-":
        raise SandboxError("--json and the archive would share stdout; name a file")
    with tables.progress(in_bytes=True) as progress:
        written = export_image(name, file, progress=progress)
    if as_json:
        printing.print_json(written)


@command.command("list")
@options.as_json
def list_all(as_json: bool) -> None:
    """List the images, with their id, size on disk and age."""
    found = list_images()
    if as_json:
        printing.print_json(found)
        return
    rows = [
        [
            image["name"] or "-",
            image["id"][7:19],
            tables.size(image["size_bytes"]),
            f"{tables.age(image['stored_at'])} ago" if image["name"] else "removed",
            "yes" if image["in_use"] else "no",
        ]
        for image in found
    ]
    tables.show(["NAME", "ID", "SIZE", "STORED", "IN USE"], rows)


@command.command("rm")
@options.as_json
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def remove(names: tuple[str, ...], as_json: bool) -> None:
    """Remove images by name or id, and print the names that went.

    A sandbox that is using one keeps it. Its files go with a later change to the store.
    """
    removed: list[str] = []
    for name in dict.fromkeys(names):
        removed += (gone := remove_image(name))
        if gone and not as_json:
            print("\n".join(gone), flush=True)
    if as_json:
        printing.print_json({"removed": removed})
