"""Sandboxes booted ahead of need."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from .._code.preloading import Preloaded, checked_modules
from .._code.results import CodeResult
from .._code.snippets import chosen_program, for_snippets
from .._config.caller import Caller
from .._config.config import Config, caller_for, checked_config
from .._config.errors import SandboxError
from .._config.limits import pool_size
from .._config.options import EXCLUSIVE, in_scope
from .._config.result import Result
from .._config.types import Argv, StrPath
from .._fs import environment
from .._fs.toolchains import program_path
from .._image import stored
from .._job.imagesystem import find_image
from .._job.reserve import Ready, Replanner, Reserve
from .._sys import forking
from .calls import CodeCall, CodeKeywords, CommandCall, RunKeywords

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Pool:
    """Keeps `size` sandboxes booted, so that a job starts at once. Callers queue for them.

    Each sandbox is used once. With `reuse=N` it runs up to N jobs in turn, with all processes
    ended and scratch wiped in between; those jobs must trust each other. `directory` stands for
    the working directory, and `interpreters` are paths of further ones that snippets may name.

    Python snippets find their interpreter started, by default the caller's own and otherwise
    `python`, with the modules in `preload` imported.
    """

    def __init__(
        self,
        config: Config | None = None,
        size: int | None = None,
        *,
        reuse: int = 1,
        directory: StrPath | None = None,
        interpreters: Sequence[StrPath] = (),
        python: StrPath | None = None,
        preload: Sequence[str] = (),
    ) -> None:
        caller = Caller(os.fspath(directory)) if directory else caller_for(checked_config(config))
        self._set_up(checked_config(config), size, reuse, caller, interpreters, python, preload)

    def _set_up(
        self,
        config: Config,
        size: int | None,
        reuse: int,
        caller: Caller,
        interpreters: Sequence[StrPath],
        python: StrPath | None,
        preload: Sequence[str],
    ) -> None:
        self._preloaded = Preloaded(chosen_program(python), checked_modules(preload))
        interpreters = [*interpreters, *([python] if python else [])]
        self._size, self._reuse = pool_size(size, reuse), reuse
        config, self._image = environment.settled(config, caller), config.image
        for option in in_scope(EXCLUSIVE):
            if getattr(config, option.name):
                raise SandboxError(f"{option.name} serves one sandbox, and not a pool; drop it")
        if config.cow and reuse > 1:
            raise SandboxError("reuse would mix the jobs' changes; drop it, or drop cow")
        programs = [program_path(str(path)) for path in interpreters if "/" in str(path)]
        if config.toolchains:
            programs.append(sys.executable)
        # All of its jobs get one image, whatever becomes of that name.
        image = find_image(config, is_dry_run=False) if config.image else None
        self._held = ExitStack()
        weakref.finalize(self, self._held.close)
        if image:
            self._held.enter_context(stored.hold(image.root))
        planner = partial(
            Replanner, programs=programs, caller=caller, image=image, is_long_lived=reuse > 1
        )
        self._for_commands = self._for_code = planner(for_snippets(config), waits=True)
        if for_snippets(config) != config:
            self._for_commands = planner(config)
        self._for_commands()  # A mistake in the config is raised here.
        self._fill()

    def _fill(self) -> None:
        if self._preloaded.modules:
            self._own_reserve = Reserve(
                self._for_code, self._size, self._reuse, self._preloaded.start
            )
        else:
            self._own_reserve = Reserve(self._for_commands, self._size, self._reuse)
        self._close = weakref.finalize(self, self._own_reserve.close)

    @property
    def _reserve(self) -> Reserve:
        """A forked child boots sandboxes of its own, once it uses the pool."""
        with forking.lock:
            if self._own_reserve.owner != os.getpid():
                if not self._close.alive:
                    raise SandboxError("the pool is closed; make a new one")
                self._fill()
        return self._own_reserve

    def run(self, argv: Argv, **keywords: Unpack[RunKeywords]) -> Result:
        """Run a command, as `sfw_sandbox.run` does."""
        call = CommandCall(argv, keywords, self._image)
        return call.run_on(Ready(self._reserve, self._for_commands))

    def run_code(self, code: str | bytes, **keywords: Unpack[CodeKeywords]) -> CodeResult:
        """Run a snippet, as `sfw_sandbox.run_code` does."""
        call = CodeCall(code, keywords)
        snippet = call.job
        preloaded = None
        if snippet.language.name == "python":
            snippet.interpreter = snippet.interpreter or self._preloaded.python
            snippet.preload = self._preloaded.modules
            preloaded = self._preloaded._replace(python=snippet.interpreter).start
        return call.run_on(Ready(self._reserve, self._for_code, preloaded))

    def wait_ready(self) -> None:
        """Return when no sandbox is still booting."""
        self._reserve.wait_ready()

    def health(self) -> dict[str, Any]:
        """`ok`, `closed`, `last_error`, and the counts `size`, `ready`, `busy`, `booting`,
        `waiting`, `served` and `boot_failures` (in a row).
        """
        return self._reserve.health()

    def close(self) -> None:
        """End every sandbox, with any job that is running in one."""
        self._close()
        self._held.close()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
