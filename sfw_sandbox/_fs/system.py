"""The operating system's part of the view: programs, libraries and a secret-free `/etc`."""

from __future__ import annotations

import os

from .._config.caller import Caller
from .._sys import host
from .view import View

DIRECTORIES = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
PROGRAMS = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")

CERTIFICATE_BUNDLES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
HOSTS_NETWORK_FILES = ("/etc/resolv.conf", "/etc/hosts")

_ETC = "/etc"
# Nothing here may be a place where people put tokens, as they do in pip.conf, npmrc and wgetrc.
# Files are copied into the bundle, which is cheaper than a mount each. A `*` ends a name.
_ETC_FILES = (
    *("ld.so.cache", "ld.so.conf", "ld.so.conf.d/*", "os-release", "debian_version", "lsb-release"),
    *("timezone", "protocols", "services", "rpc", "networks", "netconfig", "gai.conf", "host.conf"),
    *("mime.types", "magic", "magic.mime", "inputrc", "shells", "locale.alias", "manpath.config"),
    *("login.defs", "xattr.conf", "mke2fs.conf", "dpkg/origins/*", "dpkg/shlibs.default"),
    *("matplotlibrc", "papersize", "ssl/openssl.cnf", "pki/tls/openssl.cnf", "gnutls/config"),
    *("maven/m2.conf", "gdb/gdbinit", "python3/debian_config", "xml/catalog", "sgml/catalog"),
    *("xml/docbook*", "xml/xml-core.xml", "chromium.d/*", "chromium/master_preferences"),
    *("postgresql-common/supported_versions", "postgresql-common/user_clusters", "nanorc"),
)
_ETC_MOUNTS = (
    *("alternatives", "ssl/certs", "ssl/cert.pem", "ca-certificates/extracted", "crypto-policies"),
    *("pki/ca-trust/extracted", "pki/tls/certs", "pki/tls/cert.pem", "pki/java", "fonts"),
    *("terminfo", "vim", "groff", "texmf", "R", "java", "maven/logging", "ghostscript", "emacs"),
    *("libreoffice", "firefox-esr", "mono", "octave", "ant", "groovy"),
)
# Files in those that an administrator may have put a token in.
SITE_SETTINGS = ("/etc/R/Renviron.site", "/etc/R/Rprofile.site")
_ETC_PREFIXES = ("java-", "python3.", "ImageMagick-", "scala-")
_FIRST_USER = (1000, 1000)
PROMPT = "(sandbox) $ "
# Any prompt but the plain one and bash's own was the user's choice.
_BASHRC = rf"""case $PS1 in '{PROMPT}' | '\s-\v\$ ') PS1='(sandbox) \w\$ ' ;; esac""" + "\n"
_NAMES = {
    "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost ip6-localhost\n",
    "/etc/hostname": "sandbox\n",
}


def expose(view: View) -> None:
    for directory in DIRECTORIES:
        view.expose(directory, "system")
    versioned = [name for name in host.list_directory(_ETC) if name.startswith(_ETC_PREFIXES)]
    for path in (f"{_ETC}/{name}" for name in (*_ETC_MOUNTS, *versioned)):
        if os.access(path, os.R_OK) and host.list_directory(path) != ["README"]:
            view.expose(path, "system settings")
    view.expose("/etc/localtime", "time zone")
    view.links["/etc/mtab"] = "/proc/self/mounts"


def copied_files(network: str) -> list[str]:
    found = [path for name in _ETC_FILES for path in host.matches(_ETC, name)]
    found += HOSTS_NETWORK_FILES if network == "host" else ()
    readable = [path for path in found if os.access(path, os.R_OK) and os.path.isfile(path)]
    return [path for path in readable if not path.endswith("/apikeys")]


def network_files(network: str) -> dict[str, str]:
    """For an image, whose own were those of the machine that built it."""
    files = _NAMES | {"/etc/resolv.conf": ""}
    if network == "host":
        files |= {path: host.read_text(path, 16 << 20) for path in HOSTS_NETWORK_FILES}
        files["/etc/hosts"] += "\n127.0.0.1 sandbox\n"
    return files


def default_user() -> tuple[int, int]:
    """Root would have none of root's rights inside, and programs that see id 0 count on those."""
    return (os.geteuid(), os.getegid()) if os.geteuid() else _FIRST_USER


def _accounts(own: str, number: int, fixed: dict[str, int]) -> dict[str, int]:
    """Ids by name. The caller's own comes first, so that it is the name of its id."""
    if fixed.get(own, number) != number:
        own = next((name for name in fixed if fixed[name] == number), "user")
    return {own: number} | fixed


def generated_files(caller: Caller, home: str, uid: int, gid: int) -> dict[str, str]:
    """The user inside carries the caller's name, since it has the caller's rights over files."""
    home = home if home.isprintable() and ":" not in home else "/"
    users = _accounts(caller.user, uid, {"root": 0, "nobody": 65534})
    groups = _accounts(caller.user, gid, {"root": 0, "nogroup": 65534})
    return {
        "/etc/passwd": "".join(
            f"{name}:x:{number}:{gid}::{home}:/bin/sh\n"
            if number == uid
            else f"{name}:x:{number}:{number}::/:/bin/false\n"
            for name, number in users.items()
        ),
        "/etc/group": "".join(f"{name}:x:{number}:\n" for name, number in groups.items()),
        **_NAMES,
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        "/etc/bash.bashrc": _BASHRC,
    }
