"""Running a batch on an existing Dask cluster, with one pool on each of its workers."""

import logging
import os
import pickle
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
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
# A scheduler that says nothing for this long is lost.
_SILENT_SECONDS = 60
# A cluster that starts workers on demand must see some jobs first.
_LEAST_WIDTH = 4


class _Recipe(Value):
    token: str
    config: Config
    settings: requests.Settings
    directory: str
    size: int | None
    reuse: int


@dataclass
class _Job:
    line: bytes
    done: Callable[[Answer], None]
    future: Any = None


class ClusterExecutor:
    def __init__(
        self,
        address: str,
        config: Config,
        settings: requests.Settings,
        size: int | None,
        reuse: int,
        say: Callable[[str], None],
    ) -> None:
        try:
            import distributed
        except ImportError:
            raise SandboxError(
                "--scheduler needs Dask; install sfw-sandbox with its [dask] extra"
            ) from None
        logging.disable()  # Dask logs a traceback for each thing that we say in a line.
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
        self.width = _LEAST_WIDTH
        self._address, self._say = address, say
        self._lock = threading.Lock()
        self._pending: dict[int, _Job] = {}
        self._loss = ""
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """Follow the size of the cluster, until its scheduler is lost."""
        had_workers = True
        while not self._closed.is_set():
            try:
                ask = self._client.scheduler.ncores
                threads = sum(self._client.sync(ask, callback_timeout=_SILENT_SECONDS).values())
            except Exception:  # Dask raises whatever its closed client runs into.
                return self._lose()
            if had_workers and not threads:
                self._say(
                    f"the cluster at {self._address} has no workers, so jobs wait; start one "
                    f"with `dask worker {self._address}`"
                )
            had_workers, self.width = bool(threads), max(self.width, threads)
            self._closed.wait(1)

    def _lose(self) -> None:
        with self._lock:
            if self._loss or self._closed.is_set():
                return
            self._loss = (
                f"the scheduler at {self._address} was lost; start it again, and repeat the jobs "
                "that have this error"
            )
            numbers = list(self._pending)
        self._say(self._loss)
        for number in numbers:
            self._finish(number, self._loss)

    def submit(self, number: int, line: bytes, done: Callable[[Answer], None]) -> None:
        with self._lock:
            job = self._pending[number] = _Job(line, done)
        if not self._loss:
            call = _sealed(_answer, self._recipe, number, line)
            try:
                key = f"sfw-{self._recipe.token}-{number}"
                job.future = self._client.submit(pickle.loads, call, key=key)
                job.future.add_done_callback(partial(self._collect, number))
            except Exception:
                self._lose()
        if self._loss:
            self._finish(number, self._loss)

    def _collect(self, number: int, future: Any) -> None:
        try:
            outcome = pickle.loads(future.result())
        except ImportError as error:
            outcome = f"a worker cannot load it ({error}); install this sfw-sandbox on each one"
        except BaseException as error:
            if self._client.status != "running":
                self._lose()
            outcome = self._loss or f"the cluster did not run it ({error!r}); check its workers"
        self._finish(number, outcome)

    def _finish(self, number: int, outcome: Answer | str) -> None:
        """Give a job its answer, or the reason why it has none. The first call counts."""
        with self._lock:
            job = self._pending.pop(number, None)
        if job and not self._closed.is_set():
            if isinstance(outcome, str):
                outcome = requests.failure(number, outcome, requests.id_of(job.line))
            job.done(outcome)
            if job.future:
                job.future.release()

    def close(self) -> None:
        self._closed.set()
        with suppress(Exception):  # The cluster may be gone; idle pools close by themselves.
            if not self._loss:
                self._client.cancel(
                    [job.future for job in list(self._pending.values()) if job.future]
                )
                self._client.run(
                    pickle.loads, _sealed(_close, self._recipe.token), on_error="ignore"
                )
        with suppress(Exception):
            self._client.close(timeout=2)


def _sealed(function: Callable[..., object], *arguments: object) -> bytes:
    """Bytes that make this call as they are unpickled.

    The scheduler unpickles each task. It leaves bytes alone, and so needs none of our code.
    """

    class Call:
        def __reduce__(self) -> tuple[Any, ...]:
            return function, arguments

    return pickle.dumps(Call())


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


def _answer(recipe: _Recipe, number: int, line: bytes) -> bytes:
    try:
        with _pools_lock:
            if recipe.token not in _pools:
                _pools[recipe.token] = _WorkerPool(recipe)
            pool = _pools[recipe.token].pool
    except SandboxError as error:
        return pickle.dumps(requests.failure(number, str(error), requests.id_of(line)))
    return pickle.dumps(requests.answer(pool, recipe.settings, number, line))


def _close(token: str) -> None:
    with _pools_lock:
        found = _pools.pop(token, None)
    if found:
        found.pool.close()
