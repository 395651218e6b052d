"""Guards over a finished view: hidden paths, credential stores and git folders."""

from __future__ import annotations

import os

from . import git, host, paths
from .caller import KERNEL_FOLDERS
from .view import Bind

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .caller import Caller
    from .view import View

_HOME_SECRETS = (
    *(".ssh", ".gnupg", ".netrc", ".password-store", ".pki", ".local/share/keyrings"),
    *(".aws", ".azure", ".config/gcloud", ".kube", ".oci", ".config/doctl", ".boto", ".s3cfg"),
    *(".docker", ".config/containers/auth.json", ".vault-token", ".config/rclone", ".config/op"),
    *(".terraformrc", ".terraform.d/credentials.tfrc.json", ".config/sops", ".pgpass", ".my.cnf"),
    *(
        ".git-credentials",
        ".config/git/credentials",
        ".config/gh",
        ".config/hub",
        ".config/glab-cli",
    ),
    *(".cargo/credentials", ".cargo/credentials.toml", ".npmrc", ".yarnrc", ".yarnrc.yml"),
    *(".pypirc", ".pip/pip.conf", ".config/pip/pip.conf", ".config/pypoetry/auth.toml", ".condarc"),
    *(".local/share/uv/credentials", ".gem/credentials", ".m2/settings.xml", ".composer/auth.json"),
    *(".gradle/gradle.properties", ".cache/huggingface/token", ".huggingface/token"),
    *(".mozilla", ".config/google-chrome", ".config/chromium", ".bash_history", ".zsh_history"),
)
_SYSTEM_SECRETS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh"),
    *("/etc/ssl/private", "/etc/pki/tls/private"),
)
# These lie in every sandbox, and a mask costs freshness, so they are hidden only with good cause.
_GLOBAL_NPMRC = ("/usr/etc/npmrc", "/usr/local/etc/npmrc")
# Variables that move a store, and the store's place under their value.
_MOVED_SECRETS = (
    ("CARGO_HOME", "/credentials.toml"),
    ("CARGO_HOME", "/credentials"),
    *(("GNUPGHOME", ""), ("NETRC", ""), ("KUBECONFIG", ""), ("DOCKER_CONFIG", "")),
    *(("AWS_SHARED_CREDENTIALS_FILE", ""), ("GOOGLE_APPLICATION_CREDENTIALS", "")),
    *(("CLOUDSDK_CONFIG", ""), ("GH_CONFIG_DIR", ""), ("NPM_CONFIG_USERCONFIG", "")),
    ("PIP_CONFIG_FILE", ""),
)


def credential_stores(caller: Caller) -> list[str]:
    """Where the caller's secrets usually are, whether or not they exist."""
    stores = [f"{home}/{name}" for home in caller.homes for name in _HOME_SECRETS]
    if os.path.isabs(moved := caller.environ.get("XDG_CONFIG_HOME", "")):
        stores += [moved + name[7:] for name in _HOME_SECRETS if name.startswith(".config/")]
    for variable, below in _MOVED_SECRETS:
        if os.path.isabs(moved := caller.environ.get(variable, "")):
            stores.append(moved + below)
    for path in _GLOBAL_NPMRC:
        if any(sign in host.read_text(path) for sign in ("_auth", "_password", "@", "key=")):
            stores.append(path)
    return [*stores, *_SYSTEM_SECRETS]


def hide(view: View, real: str, reason: str, *, unless_named: bool) -> None:
    """Mask an existing host path wherever it shows, and drop the unasked mounts below it."""
    for bind in list(view.binds.values()):
        if bind.source == real and bind.named and unless_named:
            return
        if bind.source and paths.within(bind.source, real) and not bind.named:
            del view.binds[bind.destination]
    # runsc cannot mount on a file that it cannot read, and neither can the command read it.
    if (
        os.path.isfile(real)
        and not os.access(real, os.R_OK)
        and os.stat(real).st_uid != os.getuid()
    ):
        return
    for place in view.places_of(real):
        view.add(Bind("", place, reason, is_folder=os.path.isdir(real)))


def hide_kernel_folders(view: View) -> None:
    """A mount of the host's root would bring its /proc along, with every process's variables."""
    for bind in [bind for bind in view.binds.values() if bind.source == "/"]:
        for folder in KERNEL_FOLDERS:
            view.add(Bind("", bind.destination + folder, "the host's kernel files"))


def protect_git(view: View) -> list[str]:
    """Keep git folders read-only, since git runs what their hooks and settings name.

    Returns those that are links: a link cannot be mounted on, so it can be replaced.
    """
    links = []
    named = {bind.source for bind in view.binds.values() if bind.writable}
    for bind in [bind for bind in view.binds.values() if bind.writable and bind.is_folder]:
        for found in git.folders_below(bind.source) if "/.git/" not in bind.source + "/" else ():
            real = paths.trace(found)[0]
            if real != found:
                links.append(found)
            for place in view.places_of(real) if os.path.exists(real) and real not in named else ():
                if (outer := view.covering(place)) and outer.writable:
                    view.add(Bind(real, place, "git folder", is_folder=os.path.isdir(real)))
    return links


def pin_ancestors(view: View) -> None:
    """Bind each writable folder above a guard onto itself, so that it cannot be renamed.

    A rename would take the guard along, and let the command put its own file at the old path.
    """
    for bind in list(view.binds.values()):
        for folder in paths.ancestors(bind.destination) if not bind.writable else ():
            outer = view.covering(folder)
            if outer and outer.writable and outer.destination != folder:
                source = paths.rebase(folder, outer.destination, outer.source)
                view.add(Bind(source, folder, "holds a protected path", writable=True))
