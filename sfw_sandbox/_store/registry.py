"""The ids in use, and the tombstones of those that were removed."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from .._config.checks import check_id, is_valid_id
from .._config.errors import SandboxError, describe
from .._config.result import STREAMS
from .._fs import state
from .._sys import files, host
from .._sys.files import remove
from .._sys.forking import FileLock
from .records import TOMBSTONE_SECONDS, Fields, Record


def _remove_record(directory: str) -> None:
    if Record(directory).is_ours():
        remove(directory)


def _is_empty_file(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISREG(status.st_mode) and not status.st_size


class Registry:
    def __init__(self) -> None:
        self._runs = state.directory("runs")
        self._tombstones = state.directory("tombstones")

    def record(self, run_id: str) -> Record:
        """The place of a record, whether or not there is one."""
        return Record(f"{self._runs}/{check_id(run_id)}")

    def records(self) -> list[Record]:
        names = host.list_directory(self._runs)
        return [Record(f"{self._runs}/{name}") for name in names if is_valid_id(name)]

    def spares(self) -> list[Record]:
        return [record for record in self.records() if record.id.startswith(state.SPARE_PREFIX)]

    def claim(
        self, fields: Fields, populate: Callable[[str], None] = lambda directory: None
    ) -> Record | None:
        """A new record that we own, or None if the id has one. It appears whole, or not at all."""
        final = self.record(fields["id"])
        with self._exclusively():
            if final.has_tombstone():
                raise SandboxError(
                    f"{final.id} was removed within the last hour, so nothing was started; "
                    "use another id"
                )
            if final.id.startswith(state.SPARE_PREFIX) and not final.is_owned():
                _remove_record(final.path)  # Its keeper was killed.
            if os.path.lexists(final.path):
                return None
            record = Record(self._runs + "/.new")
            _remove_record(record.path)
            try:
                record.begin(fields)
                populate(record.path)
                os.rename(record.path, final.path)
            except OSError as error:
                record.release()
                _remove_record(record.path)
                raise SandboxError(
                    f"cannot store a record ({describe(error)}); free some space with "
                    "`sfw-sandbox prune`"
                ) from None
        record.path, record.id = final.path, final.id
        return record

    def add_tombstone(self, record: Record) -> None:
        """From now on no start with this id will run."""
        with self._exclusively():
            self._mark(record)

    def _mark(self, record: Record) -> None:
        if record.id.startswith(state.SPARE_PREFIX):
            return  # The next spare for the same configuration takes the same id.
        with open(record.tombstone, "ab", opener=state.open_stored) as tombstone:
            os.utime(tombstone.fileno())

    def delete(self, record: Record, *, tombstone: bool = True) -> None:
        """The record vanishes in one step, so nobody reads half of it."""
        if not record.is_ours():
            raise SandboxError(f"{record.path} holds files that are not ours; remove it by hand")
        gone = f"{self._runs}/.gone-{host.new_id()}"
        with self._exclusively():
            try:
                if tombstone:
                    self._mark(record)
            except OSError:
                # The disk is full, and this is the way to get space back.
                for stream in STREAMS:
                    remove(record.log_path(stream))
                self._mark(record)
            with suppress(FileNotFoundError):
                os.rename(record.path, gone)
        remove(gone)
        if tombstone:
            self._expire_now_and_then()

    def tidy(self) -> None:
        """Clear what interrupted commands left behind."""
        with self._exclusively():
            self._expire_tombstones()
            for name in host.list_directory(self._runs):
                if name == ".new" or name.startswith(".gone-"):
                    _remove_record(f"{self._runs}/{name}")

    def _expire_now_and_then(self) -> None:
        """An old tombstone counts for nothing, so this only bounds their number."""
        marker = self._tombstones + "/.swept"
        if not (swept := host.status(marker)) or time.time() - swept.st_mtime > TOMBSTONE_SECONDS:
            with suppress(OSError), self._exclusively():
                files.write_atomically(marker, b"")
                self._expire_tombstones()

    def _expire_tombstones(self) -> None:
        for name in host.list_directory(self._tombstones):
            path = f"{self._tombstones}/{name}"
            if is_valid_id(name) and not self.record(name).has_tombstone() and _is_empty_file(path):
                remove(path)

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        with FileLock(self._runs) as lock:
            lock.acquire()
            yield
