"""Writing a stored image as an OCI archive that `docker load` reads too."""

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from .._config.errors import SandboxError
from .._config.types import Progress
from .._fs import state
from .._fs.hostpath import HostPath, open_directory
from . import compression, documents, names, stored
from .importing import NAME_KEYS, blob_name
from .stored import Image
from .tarstream import END_OF_TAR


def export(name: str, target: HostPath | None, progress: Progress) -> Image:
    """With no target, to stdout."""
    store = stored.directory()
    image_id, keys = stored.match(store, name)
    image = stored.load(store, image_id) if image_id else None
    if image is None:
        raise stored.missing(name)
    tags = [reference for reference in map(names.parse, keys) if reference.tag]
    try:
        with stored.hold(image.root), _replacing(target) as file:
            file.writelines(_archive(store, image, tags, progress))
    except BrokenPipeError:
        raise
    except OSError as error:
        where = target.real if target else "stdout"
        raise SandboxError(
            f"cannot export to {where}: {error.strerror}; check the path, its rights and the "
            "free space"
        ) from None
    return image


@contextmanager
def _replacing(target: HostPath | None) -> Iterator[BinaryIO]:
    """A file keeps its old content until all of the new is there. A stream is written in place."""
    old = os.lstat(target.real).st_mode if target and os.path.lexists(target.real) else None
    if not target or target.descriptor_link or (old and not stat.S_ISREG(old)):
        fd = target.open(os.O_WRONLY | os.O_APPEND | os.O_NOCTTY) if target else os.dup(1)
        with open(fd, "wb") as file:
            if file.isatty():
                raise SandboxError("the archive would be written to a terminal; name a file")
            yield file
        return
    directory, name = os.path.split(target.real)
    parent = open_directory(directory)
    temporary = f".sfw-{os.urandom(6).hex()}.tmp"
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(temporary, flags, 0o666, dir_fd=parent), "wb") as file:
            if old:
                os.fchmod(file.fileno(), old & 0o777)
            yield file
        os.rename(temporary, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=parent)
        os.close(parent)


def _describe(media_type: str, digest: str, size: int) -> dict[str, object]:
    return {"mediaType": media_type, "digest": digest, "size": size}


def _documents(image: Image, tags: list[names.Reference]) -> dict[str, bytes]:
    config = state.read_stored(os.path.dirname(image.root) + "/config.json")
    manifest = documents.encode(
        {
            "schemaVersion": 2,
            "mediaType": documents.MANIFEST,
            "config": _describe(documents.CONFIG, image.id, len(config)),
            "layers": [_describe(each.media_type, each.digest, each.size) for each in image.layers],
        }
    )
    digest = documents.digest_of(manifest)
    entry = _describe(documents.MANIFEST, digest, len(manifest))
    if tags:
        entry["annotations"] = dict(zip(NAME_KEYS, (tags[0].full, tags[0].tag), strict=True))
    index = {"schemaVersion": 2, "mediaType": documents.INDEX, "manifests": [entry]}
    saved = {
        "Config": blob_name(image.id),
        "RepoTags": list(map(str, tags)),
        "Layers": [blob_name(layer.digest) for layer in image.layers],
    }
    return {
        "oci-layout": documents.encode({"imageLayoutVersion": "1.0.0"}),
        "index.json": documents.encode(index),
        "manifest.json": documents.encode([saved]),
        blob_name(digest): manifest,
        blob_name(image.id): config,
    }


def _header(name: str, size: int = 0) -> bytes:
    member = tarfile.TarInfo(name)
    member.size = size
    if name.endswith("/"):
        member.type, member.mode = tarfile.DIRTYPE, 0o755
    return member.tobuf()


def _archive(
    store: str, image: Image, tags: list[names.Reference], progress: Progress
) -> Iterator[bytes]:
    yield _header("blobs/") + _header("blobs/sha256/")
    for name, data in _documents(image, tags).items():
        yield _header(name, len(data)) + data + bytes(-len(data) % tarfile.BLOCKSIZE)
    sizes = {layer.digest: layer.size for layer in image.layers}
    done, total = 0, sum(sizes.values())
    for digest, size in sizes.items():
        yield _header(blob_name(digest), size)
        found = hashlib.sha256()
        with open(stored.blob_path(store, digest), "rb") as blob:
            for chunk in compression.chunks_of(blob):
                found.update(chunk)
                progress("Writing layers", done := done + len(chunk), total)
                yield chunk
        if found.hexdigest() != digest[7:]:
            raise documents.mismatch(digest)
        yield bytes(-size % tarfile.BLOCKSIZE)
    yield END_OF_TAR
