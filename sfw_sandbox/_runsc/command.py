"""The one command line that starts runsc."""

from __future__ import annotations

import os

from .._sys import host
from .plan import NEWEST_TESTED, BootSpec

_UNSHARE, MOUNT = "/usr/bin/unshare", "/bin/mount"
# In the bundle's directory, where runsc then starts.
TRACE_SETTINGS, TRACE_SOCKET = "trace.json", "trace.sock"
_CAP_SYS_ADMIN = 21
_TABLE_ESCAPES = {code: f"\\{code:03o}" for code in (*range(33), ord("\\"))}


class RunscCommand:
    """Where it can, this makes runsc's user and mount namespaces ahead of it.

    That saves runsc from starting over to make them, and allows two kinds of mount:

    - The system and toolchains, into the bundle's root. gVisor caches its root but asks the host
      about every other mount on each access, which slows compilers and imports.
    - A file over `/proc/meminfo`, where runsc reads how much memory the sandbox is to show.
    """

    def __init__(self, boot: BootSpec) -> None:
        self._boot = boot
        # The short cuts rest on runsc's internals, so no build newer than those tested gets them.
        is_tested = boot.runsc.is_no_later_than(NEWEST_TESTED)
        self._unshare = unshare_words() if is_tested or boot.process.has_chosen_memory else []
        binds = boot.image.workers_mounts if boot.image else boot.binds()
        cached = [b.source for b in binds if b.is_cached and self._unshare and is_tested]
        self.in_root = list(filter(_can_be_in_root, cached))
        self._shown_mib = boot.process.limits.total_memory_mib if self._unshare else None

    def files(self) -> dict[str, str]:
        """What the command needs in the bundle's directory. One `mount` reads the whole table."""
        files, table = {}, ""
        for path in self.in_root:
            field = path.translate(_TABLE_ESCAPES)
            table += f"{field} ./root{field} none rbind,ro,nosuid,nodev\n"
        if self._shown_mib:
            files["meminfo"] = f"MemTotal: {min(self._shown_mib, host.memory_mib()) * 1024} kB\n"
            table += "./meminfo /proc/meminfo none bind\n"
        return files | {"fstab": table} if table else {}

    def words(self, directory: str, sandbox_id: str, *, verbose: bool = False) -> list[str]:
        """Run the bundle in `directory`, attached, keeping all of runsc's state there too."""
        steps = [f"{MOUNT} -n -a -T fstab"] if self.in_root or self._shown_mib else []
        root = directory
        if len(os.fsencode(f"{directory}/runsc-{sandbox_id}.sock")) > 100:
            # runsc would put an overlong socket in /run or /tmp instead, and leave it there.
            root = "/proc/self/cwd"
        script = " && ".join(['cd "$0"', *steps, 'exec "$@"'])
        starts_there = steps or root != directory or self._boot.process.is_traced
        shell = ["/bin/sh", "-c", script, directory] if starts_there else []
        options = [*self._options(), f"--root={root}", f"--log={directory}/errors"]
        if verbose:
            options.append(f"--debug-log={directory}/debug")
        run = ["run", f"--bundle={directory}", f"--pid-file={directory}/pid", sandbox_id]
        return [*self._unshare, *shell, self._boot.runsc.path, *options, *run]

    def _options(self) -> list[str]:
        options = [
            "--rootless",
            "--ignore-cgroups",
            "--overlay2=none",
            f"--network={self._boot.network.mode}",
        ]
        if self._boot.network.has_proxy:
            options.append("--net-raw")  # Only a raw socket can set a rule. No job may open one.
        if self._boot.allows_suid:
            options.append("--allow-suid")
        if self._boot.process.is_traced:
            options.append(f"--pod-init-config={TRACE_SETTINGS}")
        if "gofer-network-namespace" in self._boot.runsc.flags:
            # By default, newer builds leave a bind mount under --root.
            options.append("--gofer-network-namespace=new")
        return options


def _can_be_in_root(path: str) -> bool:
    """Making it read-only would drop a `noexec`, which a user namespace may not do."""
    try:
        return not os.statvfs(path).f_flag & os.ST_NOEXEC
    except OSError:
        return False


def unshare_words() -> list[str]:
    """What starts a program in a mount namespace of its own, or nothing where that may fail."""
    if not all(os.access(program, os.X_OK) for program in (_UNSHARE, MOUNT)):
        return []
    capabilities = host.read_text("/proc/self/status").partition("CapEff:")[2].split()
    if os.geteuid() == 0 and capabilities and int(capabilities[0], 16) >> _CAP_SYS_ADMIN & 1:
        return [_UNSHARE, "--mount", "--propagation=private", "--"]
    # Where AppArmor restricts user namespaces, the permission may have been given to runsc alone.
    if host.read_text("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").strip() == "1":
        return []
    return [_UNSHARE, "--map-root-user", "--mount", "--propagation=private", "--"]
