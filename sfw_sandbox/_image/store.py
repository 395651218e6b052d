"""Adding to the store. All is made in a private directory, and then renamed into place."""

import hashlib
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from .._config.errors import SandboxError, describe_failure
from .._config.types import Progress
from .._sys import files
from .._sys.forking import FileLock
from . import collecting, documents, layers as blobs, names, stored
from .layers import Sink, Tree, no_progress
from .stored import Image, Layer


class UnfinishedError(SandboxError):
    """A download failed. The layers that did arrive stay for the next attempt."""


@contextmanager
def transaction() -> Iterator["Transaction"]:
    """What it adds or uses cannot be collected until it ends. A kill leaves the store whole."""
    store = stored.directory()
    collecting.sweep(store)
    keeps_blobs = False
    try:
        with ExitStack() as held:
            directory = f"{store}/tmp/{os.urandom(8).hex()}"
            with collecting.locked(store):
                os.mkdir(directory, 0o700)
                held.enter_context(FileLock(directory)).acquire()
                os.mkdir(f"{directory}/{collecting.PINS}")
            yield Transaction(store, directory, held)
    except (UnfinishedError, KeyboardInterrupt):
        keeps_blobs = True
        raise
    except OSError as error:
        raise SandboxError(describe_failure(error)) from None
    finally:
        (collecting.sweep if keeps_blobs else collecting.collect)(store)


class Transaction:
    def __init__(self, store: str, directory: str, held: ExitStack) -> None:
        self.store = store
        self.directory = directory
        self._held = held
        self._numbers = itertools.count()
        self._waiting: dict[str, Sink] = {}

    def _new_path(self, kind: str) -> str:
        return f"{self.directory}/{kind}-{next(self._numbers)}"

    def has_blob(self, digest: str) -> bool:
        """One that is stored stays so until the transaction ends."""
        with collecting.locked(self.store):
            pin = f"{self.directory}/{collecting.PINS}/{digest[7:]}"
            os.close(os.open(pin, os.O_WRONLY | os.O_CREAT, 0o600))
            return os.path.exists(stored.blob_path(self.store, digest))

    def _pin(self, digest: str) -> str:
        if waiting := self._waiting.get(digest):
            return waiting.path
        if not self.has_blob(digest):
            raise SandboxError(f"the layer {digest[7:19]} has just been removed; try again")
        return stored.blob_path(self.store, digest)

    def new_file(self) -> Sink:
        return Sink(self._new_path("file"))

    def add_blob(self, file: Sink) -> None:
        if not self.has_blob(file.digest):
            files.sync(file.path)
            os.rename(file.path, stored.blob_path(self.store, file.digest))

    def add_blob_later(self, file: Sink) -> None:
        """It is stored with the next image, so that the disk writes it while that is flattened."""
        self._waiting.setdefault(file.digest, file)

    @contextmanager
    def new_layer(self) -> Iterator[Sink]:
        """Takes an uncompressed tar. Afterwards, the sink's `layer` is set."""
        with self.new_file() as sink:
            yield sink
        self.add_blob(sink)
        files.remove(sink.path)
        sink.layer = Layer(sink.digest, sink.size, documents.LAYER, sink.digest)

    def use(self, image: Image) -> None:
        """Keep a stored image, and its layers, until the transaction ends."""
        self._held.enter_context(stored.hold(image.root))

    def stored_image(self, image_id: str) -> Image | None:
        with collecting.locked(self.store):
            if image := stored.load(self.store, image_id):
                self.use(image)
            return image

    def tree(self, base: Image | None) -> Tree:
        """A working root: empty, or a copy of the base's."""
        if base:
            self.use(base)
        os.mkdir(place := self._new_path("tree"), 0o700)
        tree = Tree(f"{place}/{stored.ROOT_FILE}", base.root if base else None, self._pin)
        self._held.callback(tree.close)
        return tree

    def add_image(
        self,
        config: dict[str, Any] | bytes,
        layers: Sequence[Layer],
        tree: Tree | None = None,
        progress: Progress = no_progress,
    ) -> Image:
        """Flattens the layers, unless the image is stored or `tree` holds them. That is used up.

        Bytes are kept as they are. A dict gets its `rootfs` from the layers, and a platform.
        """
        diff_ids = [layer.diff_id for layer in layers]
        if isinstance(config, dict):
            config = documents.with_layers(config, diff_ids)
        if documents.check_config(config, len(layers)) != diff_ids:
            raise SandboxError("the image's configuration lists other layers; build it anew")
        image_id = documents.digest_of(config)
        if image := self.stored_image(image_id):
            return image
        for layer in layers:
            self._pin(layer.digest)
        if tree is None:
            tree = self.tree(None)
            for layer in layers:
                tree.apply(layer, progress)
        tree.flush()
        while self._waiting:
            self.add_blob(self._waiting.popitem()[1])
        files.sync(tree.path)
        tree.close()
        os.mkdir(place := self._new_path("image"), 0o700)
        os.rename(tree.path, f"{place}/{stored.ROOT_FILE}")
        files.write_new(place + "/config.json", config, durable=True)
        listed = documents.encode([layer._asdict() for layer in layers])
        files.write_new(place + "/layers.json", listed, durable=True)
        files.sync(place)
        files.sync(self.store + "/blobs")
        with collecting.locked(self.store):
            final = f"{self.store}/roots/{image_id[7:]}"
            if not os.path.exists(final):  # Else another process was quicker.
                os.rename(place, final)
            image = stored.load(self.store, image_id)
            if image is None:
                raise SandboxError(f"{final} is damaged; remove it, and get the image again")
            self.use(image)
        files.sync(self.store + "/roots")
        return image

    def layer(self, digest: str, diff_id: str) -> Layer:
        """A stored blob as a layer. The diff id is checked when the layer is applied."""
        return blobs.describe(self._pin(digest), digest, diff_id)

    def tag(self, name: str, image: Image, digests: Sequence[str] = ()) -> None:
        """`digests` are those under which the name's registry has the image."""
        key = (names.parse if digests else names.parse_tag)(name).full
        self.use(image)
        entry = {"id": image.id, "digests": list(digests), "stored_at": time.time()}
        with collecting.locked(self.store):
            collecting.write_names(self.store, stored.read_names(self.store) | {key: entry})

    def _step_path(self, key: str) -> str:
        return f"{self.store}/steps/{hashlib.sha256(os.fsencode(key)).hexdigest()}"

    def cached_step(self, key: str) -> Layer | None:
        try:
            with collecting.locked(self.store):
                layer = Layer._from_fields(stored.read_json(self._step_path(key)))
                os.utime(self._step_path(key))
        except FileNotFoundError:
            return None
        return layer if self.has_blob(layer.digest) else None

    def cache_step(self, key: str, layer: Layer) -> None:
        """Kept while an image uses the layer, or for a week after its last use."""
        self._pin(layer.digest)
        path = self._new_path("step")
        files.write_new(path, documents.encode(layer._asdict()), durable=True)
        with collecting.locked(self.store):
            os.rename(path, self._step_path(key))
