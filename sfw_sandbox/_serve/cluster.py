"""Running a batch on an existing Dask cluster, with one pool on each of its workers."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .. import Pool
from .._config.config import Config, caller_for
from .._config.errors import SandboxError
from .._config.value import Value
from .._fs import environment
from .._sys import host
from . import requests
from .batch import Answer

# A pool whose batch was killed is never told to close.
_IDLE_SECONDS = 60.0


class _Recipe(Value):
    token: str
    config: Config
    settings: requests.Settings
    directory: str
    size: int | None
    reuse: int


class ClusterExecutor:
    def __init__(
        self,
        address: str,
        config: Config,
        settings: requests.Settings,
        size: int | None,
        reuse: int,
    ) -> None:
        try:
            import distributed
        except ImportError:
            raise SandboxError(
                "--scheduler needs Dask; install sfw-sandbox with its [dask] extra"
            ) from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        if config.secrets:
            raise SandboxError("a --secret would travel through the scheduler; drop one of them")
        caller = caller_for(config)
        config = environment.settled(config, caller).replace(project=None)
        self._recipe = _Recipe(host.new_id(), config, settings, caller.cwd, size, reuse)
        connect: Any = distributed.Client
        try:
            self._client = connect(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SandboxError(f"cannot reach --scheduler {address} ({error}); check it") from None
        self.width: int = max(4, sum(self._client.nthreads().values()))
        self._pending: dict[int, Any] = {}

    def submit(self, number: int, line: bytes, done: Callable[[Answer], None]) -> None:
        def finished(future: Any) -> None:
            try:
                answer = future.result()
            except BaseException as error:
                reason = f"the cluster did not run it ({error!r}); check its workers"
                answer = requests.failure(number, reason, requests.id_of(line))
            self._pending.pop(number).release()
            done(answer)

        key = f"sfw-{self._recipe.token}-{number}"
        self._pending[number] = self._client.submit(_answer, self._recipe, number, line, key=key)
        self._pending[number].add_done_callback(finished)

    def close(self) -> None:
        with suppress(Exception):  # The cluster may be gone; idle pools close by themselves.
            self._client.cancel(list(self._pending.values()))
            self._client.run(_close, self._recipe.token, on_error="ignore")
        self._client.close()


class _WorkerPool:
    def __init__(self, recipe: _Recipe) -> None:
        import distributed

        # A machine without the batch's directory can still run jobs that do not need it.
        present = os.path.isdir(recipe.directory)
        self.pool = Pool(
            recipe.config if present else recipe.config.replace(cwd=False),
            recipe.size or distributed.get_worker().state.nthreads,
            reuse=recipe.reuse,
            directory=recipe.directory if present else "/",
            **recipe.settings.for_pool,
        )
        self._token = recipe.token
        self._check_idle(None)

    def _check_idle(self, served: int | None) -> None:
        health = self.pool.health()
        if health["served"] == served and not health["busy"] + health["waiting"]:
            _close(self._token)
        elif not health["closed"]:
            timer = threading.Timer(_IDLE_SECONDS, self._check_idle, [health["served"]])
            timer.daemon = True
            timer.start()


_pools: dict[str, _WorkerPool] = {}
_pools_lock = threading.Lock()


def _answer(recipe: _Recipe, number: int, line: bytes) -> Answer:
    try:
        with _pools_lock:
            if recipe.token not in _pools:
                _pools[recipe.token] = _WorkerPool(recipe)
            pool = _pools[recipe.token].pool
    except SandboxError as error:
        return requests.failure(number, str(error), requests.id_of(line))
    return requests.answer(pool, recipe.settings, number, line)


def _close(token: str) -> None:
    with _pools_lock:
        found = _pools.pop(token, None)
    if found:
        found.pool.close()
