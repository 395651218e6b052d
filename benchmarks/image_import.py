"""Importing a layer, beside `tar -x` of it, and the memory that the import takes.

Usage: python benchmarks/image_import.py [ROUNDS [SCALE]]

An import returns once the image would outlast a power cut, and tar does not, so tar is also timed
with a sync. At SCALE 1 the layers have 50,000 small files, or 512 MiB in large ones.
"""

import gzip
import hashlib
import io
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from common import SFW, call, command, medians, scratch_project, show

from sfw_sandbox._image import documents

PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def contents(count: int, size: int) -> Iterator[tuple[str, bytes]]:
    """They compress to about half, as programs do."""
    chance = random.Random(0)
    for number in range(count):
        name = f"usr/package{number // 1000}/module{number // 20}/file{number}"
        yield name, chance.randbytes(size // 2).hex().encode()


def digest_of(path: Path) -> str:
    found = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            found.update(chunk)
    return "sha256:" + found.hexdigest()


def make_layout(layout: Path, files: Iterable[tuple[str, bytes]], is_compressed: bool) -> Path:
    """Returns the path of its one layer."""
    (blobs := layout / "blobs/sha256").mkdir(parents=True)

    def add(path: Path, media_type: str) -> dict[str, object]:
        found = {"mediaType": media_type, "digest": digest_of(path), "size": path.stat().st_size}
        path.rename(blobs / str(found["digest"])[7:])
        return found

    def add_json(document: object, media_type: str) -> dict[str, object]:
        (layout / "new").write_text(json.dumps(document))
        return add(layout / "new", media_type)

    with tarfile.open(tar := layout / "tar", "w") as archive:
        for name, data in files:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    config = {"os": "linux", "architecture": documents.architecture()}
    config |= {"rootfs": {"type": "layers", "diff_ids": [digest_of(tar)]}}
    if is_compressed:
        with tar.open("rb") as plain, gzip.open(layout / "gz", "wb", 1) as packed:
            shutil.copyfileobj(plain, packed)
        (layout / "gz").rename(tar)
    layer = add(tar, documents.LAYER + "+gzip" * is_compressed)
    manifest = {"schemaVersion": 2, "config": add_json(config, documents.CONFIG), "layers": [layer]}
    index = {"schemaVersion": 2, "manifests": [add_json(manifest, documents.MANIFEST)]}
    (layout / "index.json").write_text(json.dumps(index))
    return blobs / str(layer["digest"])[7:]


def compare(project: Path, layout: Path, layer: Path, rounds: int) -> None:
    target = project / "target"
    env = os.environ | {"XDG_DATA_HOME": str(target)}
    importing = [SFW, "image", "import", layout, "bench"]

    def afresh(measure: Callable[[], float]) -> Callable[[], float]:
        def prepared() -> float:
            shutil.rmtree(target, ignore_errors=True)
            target.mkdir()
            subprocess.run(["sync", "-f", target], check=True)
            return measure()

        return prepared

    cases = {
        "tar -x": command("tar", "-xf", layer, "-C", target),
        "tar -x, then sync": command(
            "sh", "-c", 'tar -xf "$0" -C "$1" && sync -f "$1"', layer, target
        ),
        "image import": command(*importing, env=env),
    }
    show(medians({name: afresh(measure) for name, measure in cases.items()}, rounds))
    shutil.rmtree(target)
    peak = int(call(sys.executable, "-c", PEAK, *importing, env=env)) / 1024
    print(f"  {'peak memory of the import':<46}{peak:9.1f} MiB")


def main() -> None:
    rounds = int(sys.argv[1]) if sys.argv[1:] else 5
    scale = float(sys.argv[2]) if sys.argv[2:] else 1
    shapes = [(50_000, 1 << 10), (32, 4 << 20), (128, 4 << 20)]
    with scratch_project() as project:
        for usual, size in shapes:
            count = max(1, int(usual * scale))
            for is_compressed in (True, False):
                print(
                    f"{count:,} files of {size >> 10:,} KiB, {'gzip' if is_compressed else 'plain'}"
                )
                layer = make_layout(project / "layout", contents(count, size), is_compressed)
                compare(project, project / "layout", layer, rounds)
                shutil.rmtree(project / "layout")


if __name__ == "__main__":
    main()
