"""Getting, listing and removing images."""

import os
from typing import Any

from .._config.checks import path_text
from .._config.errors import SandboxError
from .._config.types import Progress, StrPath
from .._fs.hostpath import HostPath, Untrusted
from .._image import collecting, names, stored
from .._image.layers import no_progress


def pull_image(name: str, *, progress: Progress | None = None) -> dict[str, Any]:
    """Fetch an image by tag or digest, and return its entry in `list_images`.

    `progress` is called with what is happening, the bytes done, and their total or None.
    """
    from .._image.pulling import pull

    return entry_for(name, pull(_checked(name), progress or no_progress))


def import_image(path: StrPath, name: str, *, progress: Progress | None = None) -> dict[str, Any]:
    """Store an OCI layout or the output of `docker save`, and return its entry in `list_images`.

    The path "-" is stdin. Of several images, the one that has this name, or just its tag, is taken.
    """
    from .._image.importing import import_from

    source = _host_path(path, "the image", writes=False)
    return entry_for(name, import_from(source, _checked(name), progress or no_progress))


def export_image(name: str, path: StrPath, *, progress: Progress | None = None) -> dict[str, Any]:
    """Write an OCI archive, which `docker load` reads too, and return its `id` and `path`.

    The path "-" is stdout.
    """
    from .._image.exporting import export

    target = _host_path(path, "the archive", writes=True)
    image = export(_checked(name), target, progress or no_progress)
    return {"id": image.id, "path": target.real if target else "-"}


def list_images() -> list[dict[str, Any]]:
    """Each has `name`, `id`, `digest`, `size_bytes`, `stored_at` and `in_use`.

    `digest` is the registry's, if it was pulled. An image that was removed while in use has no
    name, and is listed until the next change to the store after that use.
    """
    store = stored.directory()
    with collecting.locked(store):
        known = stored.read_names(store)
        ids = {f"sha256:{name}" for name in os.listdir(store + "/roots")}
        nameless = sorted(ids - {entry["id"] for entry in known.values()})
        found = [_describe(store, key, known[key]) for key in sorted(known)]
        return found + [_describe(store, None, {"id": each}) for each in nameless]


def remove_image(name: str) -> list[str]:
    """Remove a name, or by id all of an image's names, and return those that went.

    The image goes with its last name, or if a sandbox is using it, some time after that ends.
    The build cache goes with the last image, or if the disk is nearly full.
    """
    return [str(names.parse(key)) for key in collecting.remove(_checked(name))]


def _host_path(path: StrPath, label: str, *, writes: bool) -> HostPath | None:
    if path == "-":
        return None
    return HostPath(path_text(path, "the path"), label, Untrusted(), writes=writes)


def _checked(name: object) -> str:
    if not isinstance(name, str):
        raise SandboxError(f"an image's name is a string, not {type(name).__name__}; give one")
    return name


def entry_for(name: str, image: stored.Image) -> dict[str, Any]:
    store, key = stored.directory(), names.parse(name).full
    with collecting.locked(store):
        return _describe(store, key, stored.read_names(store).get(key, {}) | {"id": image.id})


def _describe(store: str, key: str | None, entry: dict[str, Any]) -> dict[str, Any]:
    size, is_in_use = collecting.usage(store, entry["id"])
    return {
        "name": key and str(names.parse(key)),
        "id": entry["id"],
        "digest": next(iter(entry.get("digests", ())), None),
        "size_bytes": size,
        "stored_at": entry.get("stored_at"),
        "in_use": is_in_use,
    }
