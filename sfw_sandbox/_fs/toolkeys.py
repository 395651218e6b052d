"""Which settings of git, Go, npm and uv pass in, and how to speak of the others.

One passes if it holds no secret, starts none of the host's programs and needs none of its files.
"""

import re
from fnmatch import fnmatchcase

from .credentials import PLACEHOLDER, is_credential, names_credential, scrub

# Patterns for those that pass whatever their value. For npm and uv, so does any switch or number.
_PASSED = {
    "npm": """access allow-* audit-level auto-install-peers before cpu hoist-pattern include
        init-author-* init-license init-type init-version install-strategy legacy-bundling libc
        lockfile-version loglevel message min-release-age* minimum-release-age* node-linker omit
        only os preid public-hoist-pattern replace-registry-host resolution-mode save-prefix scope
        tag tag-version-prefix""",
    "uv": """add-bounds annotation-style authenticate build-constraint-dependencies cache-control
        config-settings* constraint-dependencies exclude-newer* extra fork-strategy format
        ignore-error-codes index-strategy name no-binary* no-build* no-emit-package only-binary
        override-dependencies prerelease preview-features python python-downloads python-platform
        python-preference python-version reinstall-package required-version resolution
        torch-backend trusted-publishing upgrade-package""",
    "go": """cc cxx cgo-* go111module go386 goamd64 goarch goarm* godebug goexperiment gofips140
        goflags gogc goinsecure gomaxprocs gomemlimit gomips* gonoproxy gonosumcheck gonosumdb goos
        goppc64 goprivate goriscv64 gosumdb gotoolchain gotraceback govcs gowasm gowork""",
    "git": """add.* advice.* alias.* am.* apply.* author.* blame.* branch.* checkout.* clean.*
        clone.* color.* column.* commit.* committer.* diff.* fetch.* filter.*.required format.*
        grep.* i18n.* init.* log.* merge.* pack.* pretty.* protocol.* pull.* push.* rebase.*
        remote.pushdefault rerere.* revert.* stash.* status.* submodule.recurse tag.* transfer.*
        url.http*insteadof user.email user.name user.useconfigonly versionsort.* help.autocorrect
        core.abbrev core.autocrlf core.commentchar core.compression core.eol core.filemode
        core.ignorecase core.quotepath core.safecrlf core.symlinks core.whitespace gc.auto
        http.postbuffer http.version http.lowspeed* http.sslverify lfs.fetch*
        git-author-* git-committer-* git-default-* git-lfs-skip-smudge git-merge-autoedit
        git-terminal-prompt git-optional-locks git-allow-protocol git-ssl-no-verify""",
}
# Exceptions to those.
_REFUSED = {
    "npm": "otp global",
    "git": """*sign *signannotated *signature* *.command *.driver *.textconv *.external *tool
        *.template* *.orderfile *.outputdirectory *.headers *.skiplist""",
}
# These have no effect inside, or are seen to elsewhere, so nobody misses them.
_IDLE = {
    # npm sets most of these for the scripts that it runs.
    "npm": """cache global-prefix globalconfig init-module local-prefix node-gyp noproxy npm-version
        prefix user-agent userconfig *proxy //*:-auth* //*:-password //*:username""",
    "go": "goenv goroot gomodcache",
    "git": """include.* includeif.* safe.* core.checkstat core.excludesfile core.attributesfile
        filter.lfs.* git-config-count git-config-global git-config-system git-config-nosystem
        git-ssl-cainfo git-exec-path git-prefix""",
}
_SWITCH = re.compile(r"(?i)true|false|null|yes|no|on|off|\d{1,10}")


def npm_key(variable: str) -> str:
    key = variable[len("npm_config_") :]
    return key if key.startswith("//") else key[:1].lower() + key[1:].lower().replace("_", "-")


def _is_listed(table: dict[str, str], tool: str, name: str) -> bool:
    key = name.lower().removesuffix("[]").removeprefix("uv_").replace("_", "-")
    return any(fnmatchcase(key, pattern) for pattern in table.get(tool, "").split())


def passes(tool: str, name: str, value: object) -> bool:
    if _is_listed(_REFUSED, tool, name) or scrub(name) != name or PLACEHOLDER in name:
        return False
    if _is_listed(_PASSED, tool, name):
        return _is_plain(name, value)
    is_switch = isinstance(value, str | int) and _SWITCH.fullmatch(str(value))
    is_known = re.fullmatch(r"[\w.-]+", name) and not name.endswith("USERNAME")
    return (
        tool in ("npm", "uv")
        and bool(is_switch and is_known)
        and not is_credential(name, str(value))
    )


def _is_plain(name: str, value: object) -> bool:
    if isinstance(value, dict):
        return all(_is_plain(key, item) for key, item in value.items())
    if isinstance(value, list):
        return all(_is_plain(name, item) for item in value)
    text = str(value)
    if name.lower().startswith("alias.") and text.startswith("!"):
        return False  # A shell command, which can hold anything.
    if PLACEHOLDER in text or ("\n" in text and "." not in name):
        return False
    # A person may have any name, and the checksum database is named with its public key.
    is_public = name.lower().endswith(("name", "email", "gosumdb"))
    name = "public" if is_public else name.rpartition(".")[2]
    return scrub(text, name) == text and not (names_credential(name) and is_credential(name, text))


def is_idle(tool: str, name: str) -> bool:
    return _is_listed(_IDLE, tool, name)


def label(name: str) -> str:
    """A setting's name without any URL in it, which could hold a secret."""
    if name.startswith("//"):
        return "//*:" + scrub(name.rpartition(":")[2].rpartition("/")[2])[:40]
    if "/" in name or "@" in name or name.count(".") > 2:
        name = f"{name.partition('.')[0]}.*.{name.rpartition('.')[2]}"
    return scrub(name)[:60] if re.fullmatch(r"[\w.*\[\]-]+", name) else "one with an odd name"
