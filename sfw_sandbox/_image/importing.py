"""Importing an OCI layout, or the output of `docker save`."""

import os
import re
from collections.abc import Sequence
from typing import Any

from .._config.errors import SandboxError
from .._config.types import Progress
from .._fs.hostpath import HostPath
from . import archives, documents, names, store
from .bounds import quoted
from .documents import Descriptor, expect, optional
from .stored import Image

NAME_KEYS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
# Where `docker save` names a file after its content.
_NAMED_BY_DIGEST = re.compile(r"(?:\./)?(?:blobs/sha256/|sha256:)?([0-9a-f]{64})(?:\.json)?")


def import_from(source: HostPath | None, name: str, progress: Progress) -> Image:
    """With no source, from stdin."""
    reference = names.parse_tag(name)
    with store.transaction() as work:
        files: archives.Files
        if source and os.path.isdir(source.real):
            files = archives.Directory(source.real, work, progress)
        else:
            with source.open_for_reading() if source else open(os.dup(0), "rb") as file:
                if file.isatty():
                    raise SandboxError("the archive would be read from a terminal; name a file")
                files = archives.Archive(file, work, progress)
        # Newer versions of Docker write both, and the index may list what they left out.
        saved = files.read("manifest.json")
        if saved and saved.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
            config, wanted = _from_docker(files, saved, reference)
        elif (index := files.read("index.json")) is not None:
            config, wanted = _from_layout(files, index, reference)
        else:
            where = quoted(source.real) if source else "stdin"
            raise SandboxError(
                f"{where} has no index.json or manifest.json of an image; give an "
                "OCI layout or the output of `docker save`, or ADD a plain tar to FROM scratch"
            )
        diff_ids = documents.check_config(config, len(wanted))
        image = work.stored_image(documents.digest_of(config))
        if image is None:
            layers = [
                work.layer(_store_blob(work, files, path, digest), diff_id)
                for (path, digest), diff_id in zip(wanted, diff_ids, strict=True)
            ]
            image = work.add_image(config, layers, progress=progress)
        work.tag(name, image)
    return image


def _store_blob(work: store.Transaction, files: archives.Files, path: str, digest: str) -> str:
    if digest and work.has_blob(digest):
        return digest
    file = files.take(path)
    if digest and file.digest != digest:
        raise documents.mismatch(digest)
    work.add_blob_later(file)
    return file.digest


def _required(files: archives.Files, path: str) -> bytes:
    if (data := files.read(path)) is None:
        raise archives.lacking(path)
    return data


def _digest_in(path: str) -> str:
    found = _NAMED_BY_DIGEST.fullmatch(path)
    return f"sha256:{found[1]}" if found else ""


def _from_docker(
    files: archives.Files, saved: bytes, reference: names.Reference
) -> tuple[bytes, list[tuple[str, str]]]:
    """The configuration, and each layer's path with its digest if that is known."""
    what = "the image's manifest.json"
    entries = [expect(entry, dict, what) for entry in documents.parse(saved, what, list)]
    labels = [optional(entry, "RepoTags", list) for entry in entries]
    chosen = _named(entries, labels, reference)
    if len({str(entry.get("Config")) for entry in chosen}) != 1:
        raise _not_one(len(chosen), labels)
    path = expect(chosen[0].get("Config"), str, what)
    config = _required(files, path)
    if _digest_in(path) not in ("", documents.digest_of(config)):
        raise documents.mismatch(_digest_in(path))
    paths = [expect(path, str, what) for path in optional(chosen[0], "Layers", list)]
    return config, [(path, _digest_in(path)) for path in paths]


def blob_name(digest: str) -> str:
    return f"blobs/sha256/{digest[7:]}"


def _from_layout(
    files: archives.Files, index: bytes, reference: names.Reference
) -> tuple[bytes, list[tuple[str, str]]]:
    def read(wanted: Descriptor) -> bytes:
        return _required(files, blob_name(wanted.digest))

    entries = documents.images_in(documents.parse(index, "the image's index.json"))
    notes = [optional(entry, "annotations", dict) for entry in entries]
    labels = [[note[key] for key in NAME_KEYS if key in note] for note in notes]
    chosen = _named(entries, labels, reference)
    # Entries for several platforms under one name are one image.
    distinct = {(str(entry.get("digest")), str(entry.get("platform"))) for entry in chosen}
    if not chosen or len(distinct) > len({platform for _, platform in distinct}):
        raise _not_one(len(chosen), labels)
    top = documents.descriptor(documents.for_this_machine(chosen))
    manifest = documents.find_manifest(documents.fetch_checked(top, read), read)
    config = documents.fetch_checked(manifest.config, read)
    return config, [(blob_name(layer.digest), layer.digest) for layer in manifest.layers]


def _named(
    entries: list[dict[str, Any]], labels: Sequence[list[object]], reference: names.Reference
) -> list[dict[str, Any]]:
    """Those that have the new name already, or else its tag alone, or else all."""
    for spellings in ((reference.full, str(reference)), (reference.tag,)):
        pairs = zip(entries, labels, strict=True)
        if found := [entry for entry, its in pairs if any(each in spellings for each in its)]:
            return found
    return entries


def _not_one(count: int, labels: Sequence[list[object]]) -> SandboxError:
    if not count:
        return SandboxError("there is no image to import in it; give one that holds an image")
    known = ", ".join(str(its[0]) for its in labels if its)
    fix = f"import it under one of their names: {quoted(known)}" if known else "save just one"
    return SandboxError(f"it holds {count} images; {fix}")
