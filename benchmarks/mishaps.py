"""Cases of the soak with tokens and images, and with a kill or a full disk at any moment."""

import functools
import hashlib
import json
import random
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from common import call
from place import Place

# isort: split
import images
from origin import TOKEN, origin

DOCKERFILE = """FROM {}
COPY copied /app/
RUN cat /app/copied /noise | sha256sum >/app/sum && rm /noise && chown app /app/sum
USER app
"""
NOISE = random.Random(0).randbytes(3 << 20)
servers = ExitStack()
_starting = threading.Lock()


def sum_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest() + "  -\n"


@functools.cache
def _pushed(directory: Path) -> str:
    noise = images.layer(images.entry("noise", b"0", NOISE))
    registry = servers.enter_context(images.Registry())
    return registry.push(images.busybox_layout(directory / "layout", noise), "team/app:1")


def image_name(directory: Path) -> str:
    """One registry serves the whole soak."""
    with _starting:
        return _pushed(directory.parent)


def token(directory: Path, chance: random.Random) -> None:
    """The server gets the real value. No output, file or record does, though it is echoed."""
    with Place(directory) as place, origin(directory) as api:
        place.env |= {"KEY": TOKEN, "SSL_CERT_FILE": str(api.certificate)}
        curl = f'curl -sS -H "Authorization: Bearer $KEY" {api.url}'
        script = f"{curl}/hello; {curl}/echo -i | tee echoed; env; cat /proc/[0-9]*/environ || true"
        verb = chance.choice([["run", "--cow"], ["shell"], ["run", "--cow", "-d", "--id=a"]])
        said = place(*verb, f"--secret=KEY@{api.place}", "--", "sh", "-ec", script).stdout
        if "-d" in verb:
            place("wait", "a")
            said = place("logs", "a").stdout
        place("apply")
        place("shell", "--stop") if verb == ["shell"] else None
        assert said.startswith("welcome\n") and TOKEN not in said
        echoed = (place.project / "echoed").read_text()
        assert "Authorization" in echoed and TOKEN not in echoed
        place.assert_nowhere(TOKEN)


def check_the_image(place: Place, name: str) -> None:
    assert place("run", f"--image={name}", "sh", "-c", "sha256sum </noise").stdout == sum_of(NOISE)


def remove_the_images(place: Place) -> None:
    for image in json.loads(place("image", "list", "--json").stdout):
        place("image", "rm", image["name"])
    assert not [*place.data.glob("*/images/roots/*"), *place.data.glob("*/images/tmp/*")]


def pull(directory: Path, chance: random.Random) -> None:
    name = image_name(directory)
    with Place(directory) as place:
        with place.start("image", "pull", "-q", name) as other:
            place.kill_soon(chance, "image", "pull", name)
            if chance.random() < 0.5:
                other.kill()
        check_the_image(place, name)
        remove_the_images(place)


def build(directory: Path, chance: random.Random) -> None:
    """A build or a commit is killed and repeated. The cache must not bring old content back."""
    name = image_name(directory)
    with Place(directory) as place:
        (place.project / "Dockerfile").write_text(DOCKERFILE.format(name))
        place("image", "pull", name)
        words = ["image", "build", "-t", "built", "."]
        (place.project / "copied").write_text("old")
        place.kill_soon(chance, *words, longest=4)
        (place.project / "copied").write_text("new")
        place(*words)
        look = "cat /app/sum; stat -c %U /app/sum; id -un; [ ! -e /noise ]; cat ~/own"
        place("create", "--id=a", "--image=built")
        place("exec", "a", "sh", "-c", "echo kept >~/own")
        place.kill_soon(chance, "commit", "a", "committed")
        place("commit", "a", "committed")
        place("rm", "--force", "a")
        seen = place("run", "--image=committed", "sh", "-ec", look).stdout
        assert seen == sum_of(b"new" + NOISE) + "app\napp\nkept\n", seen
        remove_the_images(place)


def full_disk(directory: Path, chance: random.Random) -> None:
    """In a mount namespace, where it can have small disks."""
    words = [directory, chance.random(), image_name(directory)]
    call("unshare", "-Urm", sys.executable, __file__, *words)


def _small_disk(directory: Path, mib: int = 40) -> None:
    directory.mkdir(exist_ok=True)
    call("mount", "-t", "tmpfs", "-o", f"size={mib}m,mode=700", "tmpfs", directory)


@contextmanager
def _with_room(directory: Path, most: int, chance: random.Random) -> Iterator[None]:
    """How much room is left decides at which write the disk is full."""
    room = chance.choice([0, chance.randrange(64 << 10), chance.randrange(most)])
    with open(directory / "filler", "wb", 0) as filler, suppress(OSError):
        while (size := shutil.disk_usage(directory).free - room) > 0:
            filler.write(bytes(min(size, 8 << 20)))
    try:
        yield
    finally:
        (directory / "filler").unlink()


WORK = "seq 200000 >old; rm gone; for i in 1 2 3 4 5 6; do seq $i 40000 >new$i; done"


def _check_the_work(place: Place) -> None:
    def numbers(first: int, last: int) -> str:
        return "".join(f"{number}\n" for number in range(first, last + 1))

    wanted = {f"new{n}": numbers(n, 40000) for n in range(1, 7)} | {"old": numbers(1, 200000)}
    found = {path.name: path.read_text() for path in place.project.iterdir()}
    assert found == wanted, {name: len(text) for name, text in found.items()}


def _in_a_save(place: Place, chance: random.Random, image: str) -> None:
    """The second job's work may not fit, and then it must say so. The first one's is safe."""
    _small_disk(place.state)
    place("shell", "--", "sh", "-c", WORK)
    with _with_room(place.state, 4 << 20, chance):
        second = place.attempt("shell", "--", "sh", "-c", "seq 150000 >more")
        place.attempt("shell", "--stop") if chance.random() < 0.5 else None
    place("shell", "--stop")
    place("apply")
    more = place.project / "more"
    assert second.returncode or more.read_text().endswith("\n149999\n150000\n")
    more.unlink(missing_ok=True)
    _check_the_work(place)


def _in_an_apply(place: Place, chance: random.Random, image: str) -> None:
    _small_disk(place.state)
    place("run", "--cow", "--", "sh", "-c", WORK)
    with _with_room(chance.choice([place.project, place.state]), 4 << 20, chance):
        place.attempt("apply")
        old = (place.project / "old").read_text()
        assert old == "old" or old.endswith("\n200000\n")
    place("apply")
    _check_the_work(place)


def _in_a_pull(place: Place, chance: random.Random, image: str) -> None:
    """A pull wants 256 MiB to spare before it begins, so the disk must fill while it runs."""
    _small_disk(place.data, 280)
    with ThreadPoolExecutor() as threads:
        pulling = threads.submit(place.attempt, "image", "pull", image)
        while not (pulling.done() or any(place.data.glob("*/images/tmp/*/*"))):
            time.sleep(0.002)
        with _with_room(place.data, 8 << 20, chance):
            pulling.result()
    check_the_image(place, image)
    remove_the_images(place)


if __name__ == "__main__":
    luck = random.Random(sys.argv[2])
    with Place(Path(sys.argv[1])) as own:
        _small_disk(own.project)
        for leaf in ("old", "gone"):
            (own.project / leaf).write_text(leaf)
        luck.choice([_in_a_save, _in_an_apply, _in_a_pull])(own, luck, sys.argv[3])
