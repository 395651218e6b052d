"""Reading the store of images. Every boot from an image loads this, so it imports little.

    version             the format's number
    names.json          for each name: the image's id, and the digests that a registry gave it
                        (a name that starts with # has been removed)
    blobs/HEX           layers as they came, by their SHA-256
    roots/ID/           config.json, layers.json, root.erofs, and copies of it with ids swapped
    steps/KEY           the build cache: the layer that a step made
    tmp/NAME/           a transaction in progress

Files and directories appear by a rename, whole, so readers need no lock.
"""

from __future__ import annotations

import json
import os

from .._config import xdg
from .._config.errors import SandboxError, SetupError, describe
from .._config.value import Value
from .._fs import state
from .._sys import files
from .._sys.forking import FileLock, lock_directory
from . import names
from .bounds import quoted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

VERSION = 1
ROOT_FILE = "root.erofs"
STRUCK_OUT = "#"
_FIX = "set XDG_DATA_HOME to a directory that only you can use"


class Layer(Value):
    """`digest` and `size` are the blob's, and `diff_id` is the digest of the tar within it."""

    digest: str
    size: int
    media_type: str
    diff_id: str


class Image(Value):
    """`config` is the whole OCI configuration. It always has a "config", with no null in it."""

    id: str
    root: str
    config: dict[str, Any]
    layers: list[Layer]

    @property
    def env(self) -> dict[str, str]:
        pairs = (entry.partition("=") for entry in self.config["config"].get("Env", ()))
        return {name: value for name, equals, value in pairs if name and equals}

    @property
    def user(self) -> str:
        return str(self.config["config"].get("User", ""))

    @property
    def workdir(self) -> str:
        return str(self.config["config"].get("WorkingDir", ""))

    @property
    def entrypoint(self) -> list[str]:
        return list(self.config["config"].get("Entrypoint", ()))

    @property
    def command(self) -> list[str]:
        return list(self.config["config"].get("Cmd", ()))

    @property
    def stop_signal(self) -> str:
        return str(self.config["config"].get("StopSignal", ""))


def directory() -> str:
    """The store's resolved path. It is made if need be."""
    real = state.private_directory(xdg.images(), "the store of images", _FIX)
    try:
        if not os.path.lexists(real + "/version"):
            for part in ("blobs", "roots", "steps", "tmp"):
                state.make_directory(f"{real}/{part}")
            files.write_atomically(real + "/version", b"%d\n" % VERSION, durable=True)
        version = state.read_stored(real + "/version").strip()
    except OSError as error:
        raise SetupError(f"cannot use the store of images ({describe(error)})", _FIX) from None
    if version != b"%d" % VERSION:
        raise SetupError(
            f"the store of images {real} has version {quoted(version)}, and this release reads "
            f"version {VERSION}",
            "upgrade sfw-sandbox, or set XDG_DATA_HOME to another directory",
        )
    return real


def blob_path(store: str, digest: str) -> str:
    return f"{store}/blobs/{digest[7:]}"


def read_json(path: str) -> Any:
    try:
        return json.loads(state.read_stored(path))
    except ValueError:
        raise SandboxError(f"{path} is damaged; remove it, and get its images again") from None


def read_names(store: str) -> dict[str, dict[str, Any]]:
    try:
        known = read_json(store + "/names.json")
    except FileNotFoundError:
        return {}
    return {key: entry for key, entry in known.items() if not key.startswith(STRUCK_OUT)}


def load(store: str, image_id: str) -> Image | None:
    place = f"{store}/roots/{image_id[7:]}"
    try:
        config = read_json(place + "/config.json")
        layers = [Layer._from_fields(layer) for layer in read_json(place + "/layers.json")]
    except FileNotFoundError:
        return None
    settings = (config.get("config") or {}).items()
    config["config"] = {key: value for key, value in settings if value is not None}
    return Image(image_id, f"{place}/{ROOT_FILE}", config, layers)


def match(store: str, name: str) -> tuple[str | None, list[str]]:
    """The id that a name or id stands for, and the stored names that it means. A name wins."""
    known = read_names(store)
    if not names.is_only_id(name):
        wanted = names.parse(name)
        if wanted.full in known:
            return known[wanted.full]["id"], [wanted.full]
        pinned = [
            key
            for key, entry in known.items()
            if wanted.digest in entry["digests"] and key.startswith(wanted.repository + ":")
        ]
        if pinned:
            return known[pinned[0]]["id"], pinned
    prefix = names.id_prefix(name)
    ids = [
        f"sha256:{each}"
        for each in (os.listdir(store + "/roots") if prefix else ())
        if prefix and each.startswith(prefix)
    ]
    if len(ids) > 1:
        raise SandboxError(f"more than one image's id starts with {prefix}; give more digits")
    if not ids:
        return None, []
    return ids[0], [key for key, entry in known.items() if entry["id"] == ids[0]]


def find(name: str) -> Image | None:
    """By name, by name@digest, or by 12 or more hex digits of its id."""
    store = directory()
    image_id, _ = match(store, name)
    return load(store, image_id) if image_id else None


def missing(name: str) -> SandboxError:
    return SandboxError(f"there is no image {quoted(name)}; see `sfw-sandbox image list`")


def hold(root: str) -> FileLock:
    """Keep an image's roots and blobs from being collected, until the lock is closed."""
    if held := lock_directory(os.path.dirname(root), wait=True, shared=True):
        return held
    raise SandboxError("the image has just been removed; get it again")
