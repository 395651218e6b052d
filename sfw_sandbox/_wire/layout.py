"""Fixed places inside every sandbox."""

import posix

ID_VARIABLE = "SFW_SANDBOX_ID"
PRIVATE = "/.sfw-sandbox"
MARKER = PRIVATE + "/id"
PROGRAM = PRIVATE + "/worker"
COVER = PRIVATE + "/cover-%d"
MASK = PRIVATE + "/mask-%s"
# The home, where the caller's own path cannot be used for it.
SPARE_HOME = "/tmp/home"
# Where a kept home is mounted first, and what was at the home's path before the worker covered it.
KEPT_HOME, BELOW_HOME = PRIVATE + "/home", PRIVATE + "/host-home"
# In an image: a covered view of its root, and the settings to which our links there lead.
WAYS, SETTINGS = PRIVATE + "/ways", PRIVATE + "/settings"
TERMINFO = PRIVATE + "/terminfo"
# The first line of each file that we put in the home.
OUR_MARK = "# From sfw-sandbox, which rewrites this file for as long as this line is here.\n"
VAR_TMP = "/var/tmp"
SHARED_SCRATCH = ("/tmp", "/dev/shm", VAR_TMP)
UPPER_LAYER = PRIVATE + "/layer"
# Only in the root that the worker leaves when it moves into an image: its program's name, the
# image, the new root, and the mounts and files for that, each at its path below these.
INIT, IMAGE, NEW_ROOT, STAGE, STAGED_FILES = "/sandbox-init", "/.image", "/.root", "/.at", "/.files"
# These tell of one sandbox's network, so no image takes them from it.
NETWORK_FILES = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
PROXY_PORT = 61080
RESOLVER = "127.0.0.53"
# The worker dials from here, so that its own connections are not led back to it.
DIALLER = "127.0.0.54"
# Each allowed name gets an address with these first two bytes, all of whose ports lead to this one.
NAMES_NETWORK, NAMES_PORT = bytes([127, 128]), 61081
OWN_PORTS = (PROXY_PORT, NAMES_PORT)


def is_in_a_sandbox() -> bool:
    return posix.access(MARKER, posix.F_OK) and not posix.access(MARKER, posix.W_OK)


def marker_matches(sandbox_id: bytes) -> bool:
    """Whether the read-only marker of a sandbox is here and holds this id."""
    try:
        marker = posix.open(MARKER, posix.O_RDONLY)
    except OSError:
        return False
    try:
        # gVisor's statfs leaves out the mount flags, but its access check is honest.
        writable = posix.access(MARKER, posix.W_OK)
        return bool(sandbox_id) and not writable and posix.read(marker, 256) == sandbox_id
    finally:
        posix.close(marker)
