"""Turning an action into a layer, or finding the layer that the same action made before."""

from __future__ import annotations

from .._image.tarstream import END_OF_TAR
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack

from .._config.config import Config
from .._config.errors import LauncherError
from .._config.limits import CAPTURED_OUTPUT, chosen_in
from .._config.result import CommandError, Result
from .._image import documents
from .._image.layers import Sink
from .._image.reader import Root
from .._image.store import Transaction
from .._image.stored import Layer
from .actions import Copy, MakeDirectory, Run
from .copying import Selection
from .placing import LayerWriter
from .sources import Source
from .stack import Files, Stack
from .stages import PROXIES

# It is told whether the action was cached, before any work on it starts.
Announce = Callable[[bool], None]
NO_CHANGE = documents.digest_of(END_OF_TAR)
# Raise it when the same action would make another layer than it did.
_VERSION = 1
_KEPT_OUTPUT = 1 << 20
# A step is told when it lacks a host, and we note that. It can lack one of these unnoticed.
_GRANTS = ("forward", "secrets", "index_credentials")


class Layering:
    """`output` is the descriptor for the steps' output. Without one, only a failure's is kept."""

    def __init__(
        self,
        work: Transaction,
        config: Config,
        given: Mapping[str, str],
        output: int | None,
        *,
        uses_cache: bool,
    ) -> None:
        self._work, self._output, self._uses_cache = work, output, uses_cache
        self._proxies = {name: given[name] for name in PROXIES if name in given}
        defaults = {"max_output": CAPTURED_OUTPUT} if output is None else {}
        limits = config.limits.replace(**defaults | chosen_in(config.limits))
        self._config = config.replace(limits=limits)

    def _cached(self, *keys: str) -> Layer | None:
        found = (self._work.cached_step(key) for key in keys if self._uses_cache)
        return next(filter(None, found), None)

    def _keep(self, layer: Layer, *keys: str) -> Layer:
        for key in keys:
            self._work.cache_step(key, layer)
        return layer

    def _written(self, stack: Stack, fill: Callable[[LayerWriter, Files], None]) -> Layer:
        with Root(stack.root()) as root, self._work.new_layer() as sink:
            below = Files(root)
            fill(writer := LayerWriter(sink.write, below.entry), below)
            writer.finish()
        return sink.layer

    def directory(self, stack: Stack, action: MakeDirectory, announce: Announce) -> Layer:
        def fill(writer: LayerWriter, below: Files) -> None:
            path = writer.resolved(action.path)
            owner = below.owner(action.owner) if action.owner and not below.entry(path) else (0, 0)
            writer.make_directories(path, owner)

        layer = self._cached(key := _key(stack, action))
        announce(bool(layer))
        return layer or self._keep(self._written(stack, fill), key)

    def copy(self, stack: Stack, action: Copy, source: Source, announce: Announce) -> Layer:
        def fill(writer: LayerWriter, below: Files) -> None:
            selection.write(writer, below.owner(action.owner) if action.owner else None)

        selection = Selection(action, source)
        layer = self._cached(key := _key(stack, action, selection.fingerprint()))
        announce(bool(layer))
        return layer or self._keep(self._written(stack, fill), key)

    def copy_from(
        self, stack: Stack, action: Copy, other: Stack, name: str, announce: Announce
    ) -> Layer:
        """If the other stage is as it was, its root need not be written to find that out."""
        if layer := self._cached(key := _key(stack, action, "from", other.key)):
            announce(True)
            return layer
        with Root(other.root()) as root:
            return self._keep(self.copy(stack, action, Files(root, name), announce), key)

    def run(self, stack: Stack, action: Run, announce: Announce) -> Layer:
        """`apt-get update` succeeds without a network. So a step that may have missed something
        is used again only with the same access, and not once the user has given more. What a secret
        or a forwarded port gave one build goes to no build without it.
        """
        config = self._config
        env = {name: text for name, text in action.env.items() if text != self._proxies.get(name)}
        facts = action.replace(env=env), [str(getattr(config, name)) for name in _GRANTS]
        with_same_access = _key(stack, *facts, config.network, list(config.allow_net))
        with_any = _key(stack, *facts)
        layer = self._cached(with_same_access, with_any)
        announce(bool(layer))
        if layer:
            return layer
        with self._work.new_layer() as sink:
            result = self._execute(stack.root(), action, sink)
        is_online = config.network == "host" or config.allow_net or config.secrets
        keys = [with_any] if is_online and not result.denied_hosts else []
        return self._keep(sink.layer, with_same_access, *keys)

    def _execute(self, root: str, action: Run, sink: Sink) -> Result:
        from .steps import run_step

        with ExitStack() as held:
            output = self._output
            if output is None:
                log = held.enter_context(tempfile.TemporaryFile(dir=self._work.directory))
                output = log.fileno()
            result = run_step(
                self._config,
                root,
                action.argv,
                env=self._proxies | action.env,
                user=action.user,
                workdir=action.workdir,
                scripts={path: os.fsencode(text) for path, text in action.scripts.items()},
                output=output,
                sink=sink,
            )
            if result.ok:
                return result
            if result.status == "error":
                raise LauncherError(result.message)
            if self._output is None:
                start = max(0, os.fstat(output).st_size - _KEPT_OUTPUT)
                result = result.replace(stdout=os.pread(output, _KEPT_OUTPUT, start))
        message = result.message or f"RUN exited with status {result.exit_code}"
        raise CommandError(result.replace(message=message))


def _key(stack: Stack, action: Run | Copy | MakeDirectory, *more: object) -> str:
    facts = _VERSION, stack.key, type(action).__name__, action._asdict(), more
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
