"""Which addresses a pull may connect to. Nothing here opens a connection."""

from collections.abc import Sequence

from .._config.errors import SandboxError
from .._net import netrules
from .bounds import quoted

_PUBLIC, _PRIVATE, _THIS_MACHINE, _SPECIAL = range(4)


def _nearness(text: str) -> int:
    address = netrules.as_address(text)
    if address and netrules.is_public(address):
        return _PUBLIC
    if netrules.is_loopback(text):
        return _THIS_MACHINE
    # A cloud's metadata server is link-local, and 0.0.0.0 leads to this machine.
    return _SPECIAL if not address or address.is_link_local or address.is_unspecified else _PRIVATE


def from_registry(registry: str, own: Sequence[str], found: Sequence[str]) -> list[str]:
    """A registry at the addresses `own` may send us on, but to none that is nearer than it is."""
    limit = min(map(_nearness, own), default=_PUBLIC)
    kept = [address for address in found if address in own or _nearness(address) <= limit]
    if found and not kept:
        raise SandboxError(
            f"{registry} points to {found[0]}, on this machine or its private network; if you "
            "trust it, fetch the image with another tool and import it"
        )
    return kept


def from_dockerfile(
    rules: Sequence[netrules.Rule], host: str, port: int, found: Sequence[str]
) -> list[str]:
    """The user did not name this place, so it must be public, or one that the steps may reach."""
    kept = [
        address
        for address in found
        if _nearness(address) == _PUBLIC or netrules.allows(rules, address, port)
    ]
    if found and not kept:
        raise SandboxError(
            f"{quoted(host)} is not a public address, so a Dockerfile cannot pull from it; run "
            "`sfw-sandbox image pull` on the image first, or add --allow-net "
            + netrules.authority(found[0], port)
        )
    return kept
