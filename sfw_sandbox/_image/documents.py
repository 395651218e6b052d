"""An image's JSON: indexes, manifests and configurations, checked before they are used."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

from .._config.errors import SandboxError
from .._config.text import decode, parse_json
from .._config.value import Value
from . import bounds, names
from .bounds import damaged, quoted

_OCI = "application/vnd.oci.image."
_DOCKER = "application/vnd.docker."
INDEX = _OCI + "index.v1+json"
MANIFEST = _OCI + "manifest.v1+json"
CONFIG = _OCI + "config.v1+json"
LAYER = _OCI + "layer.v1.tar"
INDEXES = (INDEX, _DOCKER + "distribution.manifest.list.v2+json")
MANIFESTS = (MANIFEST, _DOCKER + "distribution.manifest.v2+json")
_CONFIGS = (CONFIG, _DOCKER + "container.image.v1+json")
_LAYERS = (LAYER, _OCI + "layer.nondistributable.v1.tar", _DOCKER + "image.rootfs.")
ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}
_DEEPEST_INDEX = 4


class Descriptor(Value):
    digest: str
    size: int
    media_type: str


class Manifest(Value):
    """`digests` are its own, and those of the indexes that led to it."""

    config: Descriptor
    layers: list[Descriptor]
    digests: list[str]


def digest_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def encode(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), sort_keys=True).encode()


def architecture() -> str:
    machine = os.uname().machine
    return ARCHITECTURES.get(machine, machine)


def with_layers(config: dict[str, Any], diff_ids: list[str]) -> bytes:
    """A configuration of our own making, as it is stored."""
    platform = {"os": "linux", "architecture": architecture()}
    return encode(platform | config | {"rootfs": {"type": "layers", "diff_ids": diff_ids}})


def check_size(size: int, what: str) -> None:
    if size > bounds.LARGEST_DOCUMENT:
        raise bounds.too_large(f"the size of {what}", bounds.in_units(bounds.LARGEST_DOCUMENT))


def check_layer_count(count: int) -> None:
    if count > bounds.MOST_LAYERS:
        raise bounds.too_large("the image's number of layers", bounds.MOST_LAYERS)


def parse(data: bytes, what: str, kind: type = dict) -> Any:
    check_size(len(data), what)
    try:
        document = parse_json(decode(data))
    except ValueError as error:
        raise damaged(f"{what} is not valid JSON ({quoted(error).partition(';')[0]})") from None
    return expect(document, kind, what)


def expect(value: object, kind: type, what: str) -> Any:
    if type(value) is not kind:
        raise damaged(f"{what} is missing or malformed")
    return value


def optional(document: dict[str, Any], key: str, kind: type) -> Any:
    value = document.get(key)
    return kind() if value is None else expect(value, kind, f"the image's {key}")


def descriptor(entry: object) -> Descriptor:
    fields = expect(entry, dict, "a descriptor in the image")
    digest, size = fields.get("digest"), fields.get("size")
    if not names.is_digest(digest):
        raise damaged(f"the image has the digest '{quoted(digest)}', which is not a SHA-256")
    if expect(size, int, f"the size of {digest}") < 0:
        raise damaged(f"the size of {digest} is negative")
    return Descriptor(digest, size, optional(fields, "mediaType", str))


def fetch_checked(wanted: Descriptor, read: Callable[[Descriptor], bytes]) -> bytes:
    check_size(wanted.size, "a manifest or configuration")
    data = read(wanted)
    if len(data) != wanted.size or digest_of(data) != wanted.digest:
        raise mismatch(wanted.digest)
    return data


def mismatch(digest: str) -> SandboxError:
    return damaged(f"the content of {digest} does not match that digest or its stated size")


def find_manifest(data: bytes, read: Callable[[Descriptor], bytes]) -> Manifest:
    """From a manifest, or from an index, down to this machine's manifest."""
    digests = []
    for _ in range(_DEEPEST_INDEX + 1):
        digests.append(digest_of(data))
        document = parse(data, "the image's manifest")
        if document.get("schemaVersion") != 2:
            raise SandboxError(
                f"the image's manifest has schema version {quoted(document.get('schemaVersion'))}, "
                "and only 2 is read; push the image again with a current tool"
            )
        if "manifests" not in document:
            return _manifest(document, digests)
        if "layers" in document:
            raise damaged("the image's manifest is also an index")
        data = fetch_checked(descriptor(for_this_machine(images_in(document))), read)
    raise bounds.too_large("the nesting of the image's indexes", _DEEPEST_INDEX)


def images_in(index: dict[str, Any]) -> list[dict[str, Any]]:
    """An index's entries, less attestations and whatever else is not an image."""
    entries = [expect(e, dict, "an index's entry") for e in optional(index, "manifests", list)]
    return [
        entry
        for entry in entries
        if entry.get("mediaType") in (*INDEXES, *MANIFESTS, None)
        and entry.get("artifactType") in (*_CONFIGS, None)
        and "vnd.docker.reference.type" not in optional(entry, "annotations", dict)
        and optional(entry, "platform", dict).get("os") != "unknown"
    ]


def for_this_machine(entries: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The first that asks least of the processor, or else one that names no platform."""
    platforms = [optional(entry, "platform", dict) for entry in entries]
    ranked = [
        (not platform, optional(platform, "variant", str), index)
        for index, platform in enumerate(platforms)
        if not platform or _is_ours(platform)
    ]
    if not ranked:
        raise _other_platform(platforms)
    return entries[min(ranked)[2]]


def _platform_name(platform: dict[str, Any]) -> str:
    machine = optional(platform, "architecture", str)
    return f"{optional(platform, 'os', str)}/{ARCHITECTURES.get(machine, machine)}"


def _is_ours(platform: dict[str, Any]) -> bool:
    return _platform_name(platform) == f"linux/{architecture()}"


def _other_platform(platforms: Sequence[dict[str, Any]]) -> SandboxError:
    offered = ", ".join(dict.fromkeys(map(_platform_name, platforms))) or "no platform"
    return SandboxError(
        f"the image is for {quoted(offered)}; use one for this machine, linux/{architecture()}"
    )


def _manifest(document: dict[str, Any], digests: list[str]) -> Manifest:
    config = descriptor(document.get("config"))
    entries = optional(document, "layers", list)
    check_layer_count(len(entries))
    layers = list(map(descriptor, entries))
    unknown = [config.media_type] if config.media_type not in _CONFIGS else []
    unknown += [
        layer.media_type
        for layer in layers
        if not layer.media_type.startswith(_LAYERS) or layer.media_type.endswith("+encrypted")
    ]
    if unknown:
        raise SandboxError(
            f"the image has a part of type '{quoted(unknown[0])}', which cannot be run; name an "
            "ordinary container image"
        )
    if any(entry.get("urls") for entry in entries):
        raise SandboxError(
            "the image has a foreign layer, to be fetched from an address of its own choice; use "
            "an image that holds all of its layers"
        )
    bounds.check_total(sum(layer.size for layer in layers))
    return Manifest(config, layers, digests)


def check_config(data: bytes, layer_count: int) -> list[str]:
    """Refuse a configuration that we cannot run, and return its layers' diff ids."""
    check_layer_count(layer_count)
    config = parse(data, "the image's configuration")
    if not _is_ours(config):
        raise _other_platform([config])
    settings = optional(config, "config", dict)
    for key in ("Env", "Cmd", "Entrypoint", "Shell", "OnBuild"):
        for word in optional(settings, key, list):
            _check_text(word, key)
    for key in ("User", "WorkingDir", "StopSignal"):
        _check_text(optional(settings, key, str), key)
    for key in ("Labels", "ExposedPorts", "Volumes"):
        optional(settings, key, dict)
    optional(config, "history", list)
    rootfs = optional(config, "rootfs", dict)
    if rootfs.get("type", "layers") != "layers":
        raise damaged(f"the image's root has the unknown type '{quoted(rootfs['type'])}'")
    diff_ids: list[str] = optional(rootfs, "diff_ids", list)
    if len(diff_ids) != layer_count or not all(map(names.is_digest, diff_ids)):
        raise damaged("the image's configuration does not list its layers")
    return diff_ids


def _check_text(value: object, key: str) -> None:
    try:
        is_valid = 0 not in os.fsencode(expect(value, str, f"the image's {key}"))
    except UnicodeError:
        is_valid = False
    if not is_valid:
        raise damaged(f"the image's {key} has a character that no command can be given")
