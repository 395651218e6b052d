"""What a sandbox has done on the network, in bounded memory, for the reports of its jobs."""

import threading
import time
from collections import Counter, deque
from collections.abc import Sequence

from .._config.types import Plain

_MOST_PLACES = 100
_MOST_USES = 100_000


class Places:
    """The latest few of some `host:port`s, each with the time when it last came up."""

    def __init__(self) -> None:
        self._times: dict[str, float] = {}
        self._lock = threading.Lock()

    def add(self, place: str, age: float = 0.0) -> None:
        with self._lock:
            self._times[place] = time.monotonic() - age
            if len(self._times) > _MOST_PLACES:
                del self._times[min(self._times, key=self._times.__getitem__)]

    def since(self, moment: float) -> list[str]:
        with self._lock:
            return [place for place, when in self._times.items() if when >= moment]


class Usage:
    """strays: for each secret, where its placeholder went out as it is.
    writes: where a login was withheld, since the request was not for reading.
    in_the_clear: where one was withheld, since the request was not encrypted.
    distrusted: where a client gave up on our certificate, or wanted HTTP/2.
    echoes: where a reply was cut off, since a value could not be taken out of it.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.strays = {name: Places() for name in names}
        self.writes, self.distrusted, self.echoes = Places(), Places(), Places()
        self.in_the_clear = Places()
        self._totals = Counter[tuple[str, str]]()
        self._latest = deque[tuple[float, tuple[str, str]]](maxlen=_MOST_USES)
        self._lock = threading.Lock()

    def count(self, name: str, place: str) -> None:
        with self._lock:
            if (name, place) not in self._totals and len(self._totals) >= _MOST_PLACES:
                place = "others"
            self._totals[name, place] += 1
            self._latest.append((time.monotonic(), (name, place)))

    def report(self, since: float) -> Plain:
        with self._lock:
            recent = (use for when, use in self._latest if when >= since)
            counts = Counter(recent) if since else self._totals.copy()
        return {
            name: {
                "used": {place: count for (own, place), count in counts.items() if own == name},
                "also_sent_to": strays.since(since),
            }
            for name, strays in self.strays.items()
        }

    def hints(self, since: float) -> list[str]:
        """For a job that has failed."""
        found = [
            f"a client sent no request to {place}, whose TLS is opened for a secret; if it pins "
            "certificates or needs HTTP/2, it can only be given the value itself, with -e"
            for place in self.distrusted.since(since)[:1]
        ]
        found += [
            f"a compressed reply from {place} was cut off, since it may have held a secret"
            for place in self.echoes.since(since)[:1]
        ]
        found += [
            f"--index-credentials is for reading, so a write to {place} went without your login; "
            "to let the command write there, give it a --secret"
            for place in self.writes.since(since)[:1]
        ]
        found += [
            f"your login for {place} is not sent in the clear; give that index an https address"
            for place in self.in_the_clear.since(since)[:1]
        ]
        return found + [
            f"the placeholder of {name} went to {stray}; the value replaces it only in "
            "authentication headers, for the hosts that --secret names"
            for name, strays in self.strays.items()
            for stray in strays.since(since)[:1]
        ]
