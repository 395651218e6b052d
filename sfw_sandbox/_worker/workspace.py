"""The worker's thread that keeps the workspace and the host in step.

The host sends orders, the last of which is "end". The answer is one stream of entries, with a
failure for each order that had one. A byte on the bell says that there are changes to ask for.
"""

import _thread
import errno
import posix
import select

from .._wire import entries, messages
from .._wire.packing import failure
from .._wire.writing import in_bulk, write_all
from .delivery import Delivery
from .layer import Layer
from .lower import Lower
from .overlay import Places
from .planting import Planting
from .warming import Warming

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .overlay import Overlays

_CHUNK = 256 * 1024
_STACK = 2 << 20
# While the host is in no hurry, events are still taken this often, since they cost memory.
_MILLISECONDS = 200


def start(overlays: "Overlays", descriptors: list[int]) -> None:
    _thread.stack_size(_STACK)
    _thread.start_new_thread(_Agent(overlays, *descriptors).serve, ())


class _Agent:
    def __init__(self, overlays: "Overlays", orders: int, answers: int, bell: int) -> None:
        self._descriptors = self._input, self._output, self._bell = orders, answers, bell
        self._layer = Layer(overlays)
        tops = {name: posix.open(path, posix.O_PATH) for name, path in overlays.directories.items()}
        lower = Lower(overlays, view := Places(tops))
        self._delivery = Delivery(view, self._layer, lower)
        self._warming = Warming(overlays.directories, view, self._layer, lower)
        self._verbs: dict[str, Any] = {
            "forget": self._layer.forget,
            "hold": lower.hold,
            "vouch": lower.vouch,
            "keep_copies": self._warming.keep_copies,
            "plant": Planting(self._layer).plant,
        }
        self._has_rung = False
        self._orders = self._read_orders()

    def serve(self) -> None:
        try:
            for fd in self._descriptors:
                posix.set_blocking(fd, True)
            while True:
                self._await_orders()
                for data in in_bulk(self._answer(), _CHUNK):
                    write_all(self._output, data)
        finally:
            for fd in self._descriptors:
                posix.close(fd)
            # To end a thread, glibc loads a library, which in an image would be the image's code.
            never = _thread.allocate_lock()
            never.acquire()
            never.acquire()

    def _await_orders(self) -> None:
        while True:
            self._layer.take_events()
            if self._layer.dirty and not self._has_rung:
                self._has_rung = True
                posix.write(self._bell, b".")
            poller = select.poll()
            for fd in (self._input,) if self._has_rung else (self._input, self._layer.events):
                poller.register(fd, select.POLLIN)
            if self._input in dict(poller.poll(_MILLISECONDS if self._has_rung else None)):
                return

    def _read_orders(self) -> "Iterator[Any]":
        decoder = messages.OrderDecoder()
        while data := posix.read(self._input, _CHUNK):
            yield from decoder.feed(data)
        raise SystemExit

    def _content(self, chunk: bytes, has_more: bool) -> "Iterator[bytes]":
        yield chunk
        while has_more:
            _, chunk, has_more = next(self._orders)
            yield chunk

    def _answer(self) -> "Iterator[bytes]":
        """Nothing goes out before the last order is in, so neither side waits for the other."""
        answers: list[bytes] = []
        for verb, *arguments in self._orders:
            if verb == "end":
                break
            try:
                if verb == "put_file":
                    name, mode, time, in_place, *first = arguments
                    self._delivery.put_file(name, mode, time, in_place, self._content(*first))
                elif verb != "more":  # That is the rest of a file which has failed.
                    step = self._verbs.get(verb) or getattr(self._delivery, verb)
                    answers += step(*arguments) or ()
            except OSError as error:
                answers.append(failure(arguments[0], error.errno or errno.EIO).encode())
        self._delivery.begin()
        yield from answers
        if room := arguments[0]:
            self._has_rung = False
            yield from self._layer.changes(room)
            self._warming.release_what_has_gone()
            self._warming.hold_what_is_open()
            self._delivery.begin()
        yield entries.Entry(entries.END).encode()
