"""The homes that `cache` keeps between runs."""

import time
from typing import Any

from .._config.caller import Caller
from .._config.checks import check_id
from .._config.errors import SandboxError
from .._config.limits import parse_limit
from .._store import homes, homes as places


def list_caches() -> list[dict[str, Any]]:
    """Each has `key`, `project`, `size_bytes`, `last_used_at` and `in_use`."""
    return [homes.describe(key) for key in homes.all_keys()]


def remove_caches(key: str | None = None, *, older_than: float | str | None = None) -> list[str]:
    """Remove one cache, by default this project's, and return the keys that went.

    With `older_than` and no key, remove each that has been unused for that long.
    """
    if key is None and older_than is None:
        key = places.key_for(Caller())
    latest = time.time() - parse_limit("delay", older_than or 0, "--older-than")
    chosen = homes.all_keys()
    if key is not None:
        if check_id(key, "cache key") not in chosen:
            raise SandboxError(f"there is no cache {key}; see `sfw-sandbox cache list`")
        chosen = [key]
    old = [name for name in chosen if not older_than or homes.last_use(name) <= latest]
    removed = list(filter(homes.remove_unless_in_use, old))
    if key in old and not removed:
        raise SandboxError(f"the cache {key} is in use; wait for its run to end")
    return removed
