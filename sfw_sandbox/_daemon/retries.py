"""Whether a start with an id that is in use asks for the run that has that id."""

from typing import Any

from .._config.errors import SandboxError
from .._fs.masks import Mask
from .._fs.mounts import USER, Bind
from .._runsc.plan import Plan
from .._store.records import Fields


def access_of(plan: Plan) -> dict[str, Any]:
    """What goes into the record for a later start to compare with.

    A run is judged by what was asked for, since its own writes change what a retry would mount.
    A sandbox takes new jobs, so what it really mounts matters too.
    """
    asked = {**plan.asked, "variables": sorted(plan.job.env)}
    if not plan.boot.process.is_long_lived:
        return asked
    view = plan.boot.view()
    binds = {}
    for place, mount in view.mounts.items():
        # A running sandbox hides the project's new secrets by itself.
        if not (isinstance(mount, Mask) and mount.is_found):
            source = mount.source if isinstance(mount, Bind) else ""
            inode = (
                plan.boot.stamp.identities[source][1] if source and mount.origin == USER else None
            )
            binds[place] = [source, mount.writable, inode, bool(view.above(place))]
    return asked | {"binds": binds}


def check(stored: Fields, wanted: Fields) -> str | None:
    """Raise unless the stored record is the run that is wanted. Returns any notice."""
    run_id = wanted["id"]
    if any(stored.get(name) != wanted.get(name) for name in ("kind", "command", "sandbox")):
        raise SandboxError(f"the id {run_id} belongs to another command; choose a different id")
    if difference := _difference(stored, wanted):
        raise SandboxError(
            f"the id {run_id} is in use with {difference}; choose a different id, or give the "
            "same options"
        )
    limits = stored.get("limits") or {}
    other = [name for name, value in wanted["limits"].items() if limits.get(name, value) != value]
    if (stored.get("reach") or wanted["reach"]).get("variables") != wanted["reach"]["variables"]:
        other.append("variables")
    names = ", ".join(name.replace("_", "-") for name in other)
    return f"{run_id} was started before, and keeps its own {names}" if other else None


def _difference(stored: Fields, wanted: Fields) -> str | None:
    had, asked = stored.get("reach"), wanted["reach"]
    if not isinstance(had, dict):
        return "other mounts" if bool(stored.get("cow")) != wanted["cow"] else None
    for part, words in (("mounts", "other mounts"), ("masks", "other masks")):
        if had.get(part) != asked[part]:
            return words
    if had.get("network") != asked["network"]:
        return "another network"
    old, new = had.get("binds", {}), asked.get("binds", {})
    has_more = any(new.get(place) != bind for place, bind in old.items())
    # One more toolchain may be missing, but nothing that is mounted over another mount.
    lacks_a_guard = any(place not in old and is_nested for place, (*_, is_nested) in new.items())
    return "other mounts or masks" if has_more or lacks_a_guard else None
