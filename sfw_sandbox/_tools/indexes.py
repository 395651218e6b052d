"""Which of the user's package indexes pass in: those that are allowed, and without credentials."""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

from .._config.errors import printable
from .._fs.credentials import PLACEHOLDER, without_path_tokens
from .._net import netrules
from .logins import Logins

_URL = re.compile(r"(https?://\S+)|(file://[^\s@?]+|/[^\s@]*)", re.IGNORECASE)
_PREFIX = re.compile(r"(?:[\w-]+=|sparse\+)?")
# Any `@` but that of an npm scope, which has no dot and so is no host.
_STRAY_AT = re.compile(r"[^/]@|@[^/]*[.:]")
# An index has short and plain names, so this can be quicker to doubt than `tokens.is_token`.
_DOUBTFUL = re.compile(r"(?<=/)(?=[A-Za-z0-9]{16,}(?:/|$))[A-Za-z]*\d+[A-Za-z]+\d[A-Za-z0-9]*")
_NOWHERE = f"https://left-out.invalid/{PLACEHOLDER}/"


def is_stand_in(url: str) -> bool:
    """Whether this only keeps the place of an index whose address is a secret."""
    return PLACEHOLDER in url


class Indexes:
    """`allows` is None without a network. Then only directories pass."""

    def __init__(self, allows: Callable[[str, int], bool] | None, logins: Logins) -> None:
        self._allows = allows
        self._logins = logins
        # The tool whose settings are being read.
        self.tool = ""
        self.is_online = allows is not None
        # Each place that is not allowed, with a tool that wants it.
        self._refused: dict[str, str] = {}
        self._remarks: list[str] = []
        # The hosts of those that passed, with and without their ports.
        self.passed: set[str] = set()

    def remarks(self) -> list[str]:
        found = list(self._remarks)
        if self._refused:
            rules = netrules.rules_for(list(self._refused))
            flags = " ".join(f"--allow-net {rule}" for rule in rules)
            tools = " and ".join(dict.fromkeys(self._refused.values()))
            found.append(f"your indexes for {tools} were left out; to use them, add {flags}")
        return list(dict.fromkeys(map(printable, found)))

    def remark(self, remark: str) -> None:
        self._remarks.append(remark)

    def hosts(self, words: list[str]) -> list[str]:
        return [word for word in words if word.rpartition("://")[2].rstrip("/") in self.passed]

    def urls(self, value: object) -> str:
        """What passes of a value that has one address or several."""
        words = value.split() if isinstance(value, str) else []
        return " ".join(filter(None, map(self._passed, words)))

    def _passed(self, word: str) -> str | None:
        prefix = found[0] if (found := _PREFIX.match(word)) else ""
        match = _URL.fullmatch(word[len(prefix) :])
        if match and match[2]:
            return word  # A directory.
        if not self._allows:
            return None
        try:
            parts = urlsplit(match[1] if match else "")
            name = netrules.normal_host(parts.hostname or "")
            port = parts.port or (443 if parts.scheme == "https" else 80)
        except ValueError:
            match = None
        # A password with a slash in it makes the user's name pass for the host.
        if not match or not name or _STRAY_AT.search(parts.path + parts.query + parts.fragment):
            self.remark(
                "one of your package indexes has an address that is not a plain URL, so it was "
                "left out and installs will fail; correct it, or pass it with -e"
            )
            return prefix + _NOWHERE
        self._logins.add_from_address(self.tool, match[1])
        if not self._allows(name, port):
            self._refused.setdefault(netrules.authority(name, port), self.tool)
            return None
        place = parts.netloc.rpartition("@")[2]
        self.passed |= {name, place}
        address = _DOUBTFUL.sub(PLACEHOLDER, without_path_tokens(place + parts.path))
        if is_stand_in(address):
            self.remark(
                f"your index at {place} has a token in its address, so it was left out and "
                "installs will fail; pass the address with -e, which the command can read"
            )
        elif parts.query:
            self.remark(
                f"your index at {place} has a query, which was left out; if it needs that, pass "
                "the address with -e, which the command can read"
            )
        return f"{prefix}{parts.scheme}://{address}"
