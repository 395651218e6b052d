"""The tests in this directory run with and without the `unshare` short cut."""

import os
import re
from pathlib import Path

APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


def machine_allows_it(sfw):
    """Where it does not, every variant goes without."""
    version = sfw.json("doctor", "--json")["runsc"]["version"]
    is_root = sfw.uid is None and os.geteuid() == 0
    restricted = APPARMOR.exists() and APPARMOR.read_text().strip() == "1"
    date = re.search(r"\b20\d{6}\b", version)
    return bool(date and int(date[0]) <= 20260817) and (is_root or not restricted)


def test_the_variants_really_differ(sfw, request):
    expected = request.node.callspec.id != "without_unshare" and machine_allows_it(sfw)
    words = sfw.json("run", "--dry-run", "--json")["runsc"]
    assert words[0] == ("/usr/bin/unshare" if expected else sfw.env["SFW_SANDBOX_RUNSC"])
    # In a real run, the short cut makes /usr a part of the root instead of a mount of its own.
    mounts = [line.split()[1] for line in sfw("run", "cat", "/proc/mounts").stdout.splitlines()]
    assert ("/tmp" in mounts, "/usr" in mounts) == (True, not expected)
