"""Recognising a credential in a setting, a URL or a line of text. Linear in the text's length."""

import re
from itertools import pairwise

from .tokens import is_token

PLACEHOLDER = "REDACTED"

_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_STRONG_ENDS = (
    *("token", "password", "passwd", "passphrase", "secret", "apikey", "authorization"),
    *("secretkey", "accesskey", "privatekey", "smtppass", "storepass", "keypass"),
)
_STRONG = frozenset(("pass", "pwd", "pat", "cookie", "bearer", "salt", "pw", "jwt", "otp"))
# These count only at the end of a name, and may name a file instead.
_WEAK = frozenset(("key", "auth", "oauth", "credential", "credentials", "creds", "dsn", "secrets"))
_NOT_SECRET_KEYS = frozenset(
    ("public", "publishable", "sort", "primary", "partition", "cache", "project", "idempotency")
)
# A name that ends in one of these is about a credential, as `token_url` is, and not one itself.
_ABOUT = frozenset(
    (
        *("file", "path", "dir", "url", "uri", "endpoint", "host", "name", "id", "type", "var"),
        *("ttl", "expiry", "expires", "expiration", "lifetime", "timeout", "seconds", "minutes"),
        *("helper", "command", "cmd", "provider", "length", "limit", "header", "prefix", "mode"),
        *("algorithm", "domain", "method", "policy", "rounds", "issuer", "audience", "stdin"),
    )
)
# Under these names, what looks like a token is public.
_PUBLIC = frozenset(
    (
        *("checksum", "sha", "hash", "digest", "integrity", "fingerprint", "commit", "rev", "ref"),
        *("md", "revision", "version", "id", "uuid", "guid", "signingkey", "public", "publishable"),
        *("path", "dir", "file", "branch", "merge", "image", "model", "bucket", "host", "ca"),
    )
)
_SWITCHES = frozenset(
    (
        *("", "true", "false", "yes", "no", "on", "off", "null", "none", "0", "1", "auto"),
        *("enabled", "disabled", "required", "optional", "basic", "bearer", "oauth", "oauth2"),
    )
)
_REFERENCE = re.compile(
    r"\$\{\{[^{}]{1,200}\}\}|\$\{(?:(?:env|input|localEnv)[:.])?[\w.-]{1,200}(?::?[-?])?\}"
    # A password can start with a dollar sign too.
    r"|\$(?:[A-Z][A-Z0-9]{0,40}_[A-Z0-9_]{1,200}|TOKEN|PASS(?:WORD)?|USER(?:NAME)?|SECRET|KEY)\b"
    r"|\$[a-z]{1,40}(?:_[a-z]{1,40}){1,5}\b|%[A-Z_]{1,200}%"
    r"|\$\((?!echo|printf)[^()]{1,200}\)|\{(?:env|file):[^{}]{1,200}\}|op://[\w /.-]{1,200}"
)

_URL = re.compile(
    r"(?i)(?<![a-z0-9])([a-z][a-z0-9+]{0,20})://"
    r"((?:(?![,|;'=/][a-z+]{1,12}://)[^\s\"<>`])*)"
)
_SCHEMELESS_LOGIN = re.compile(r"^([\"']?)[^\s:/@]+:(?!//)(\S*)@(?=[\w\[])")
_HOST = re.compile(r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[\w:.]+\])(?::\d*)?")
_SEGMENT = re.compile(r"[\w~%+=.-]+")
_PARAMETER = re.compile(r"(?<=[?&;#])(?:([\w.%-]{1,80})=)?([^&;#?'),\]\\]+)")
_SECRET_PARAMETERS = ("sig", "signature", "code", "jwt", "x-amz-signature", "x-goog-signature")
_BEFORE_TOKEN = ("auth", "token", "priv", "key", "secret")
_BEFORE_COMMIT = ("commit", "blob", "tree", "raw", "archive")
# Their paths hold names, ids and commits, which can all look like tokens.
_FORGES = (
    *(".github.com", ".githubusercontent.com", ".gitlab.com", ".bitbucket.org"),
    *(".codeberg.org", ".dev.azure.com", ".visualstudio.com"),
)

_INTRODUCTION = re.compile(
    r"(?<![\w.${-])(?:(?P<name>[\w.-]{1,80})[\"']?[ \t]{0,8}(?P<sign>=|:[ \t\"']|:(?=Bearer|Basic)"
    r"|(?<=-[Kk]ey):|(?<=-[Tt]oken):)"
    r"|(?P<flag>--[\w-]{1,80}|-u|sshpass -p|Bearer)[ \t])"
    r"|(?<=\{)(?P<inner>[\w.-]{1,80})(?::-|: )"
)
_VALUE = re.compile(
    r"[ \t]*(?:(?i:bearer|basic|token)[ \t]+)?"
    r"(?:\"([^\"\n]*)\"|'([^'\n]*)'|[\"']?(\$\{[^\s}]{0,200}\}|\$\([^()]{0,200}\)|[^\s\"']+))"
)
_WORD = re.compile(r"[\w+/.~-]{12,}={0,2}", re.ASCII)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]{0,40}PRIVATE KEY[A-Z ]{0,10}-----[\s\w+/=\\:,-]*")


def _words(name: str) -> list[str]:
    return [word.lower() for word in _NAME_WORD.findall(name[-200:])]


def names_credential(name: str) -> bool:
    words = _words(name)
    if not words or words[-1] in _ABOUT or name in ("PWD", "OLDPWD"):
        return False
    if any(word in _STRONG or word.endswith(_STRONG_ENDS) for word in words):
        return True
    if "key" in words and _NOT_SECRET_KEYS.intersection(words):
        return False
    pairs = map("".join, pairwise(words))
    return words[-1] in _WEAK or any(
        pair in (*_STRONG_ENDS, "authident", "apikeys") for pair in pairs
    )


def is_reference(value: str) -> bool:
    """Whether a value only says where the credential is, as `Bearer ${TOKEN}` does."""
    rest, count = _REFERENCE.subn("", value)
    return bool(count) and rest.strip(" \t:\"'").lower() in ("", "bearer", "basic", "token")


def is_credential(name: str, value: str) -> bool:
    """Whether all of a setting's value is one. `value` is without its quotes."""
    value = value.strip()
    if value.lower() in _SWITCHES or is_reference(value):
        return False
    if not names_credential(name):
        is_word = _WORD.fullmatch(value) and not _PUBLIC.intersection(_words(name))
        return bool(is_word) and _is_bare_token(value)
    last = _words(name)[-1]
    if last in ("key", "credentials", "secrets") and value.startswith(
        ("/", "./", "../", "~/", "$HOME/", "$PWD/")
    ):
        return is_token(value) and "." not in value
    return not value.isdigit() or last in _WEAK or names_credential(last)


def _is_bare_token(word: str) -> bool:
    is_path = word.startswith(("/", ".", "~", "refs/")) or ("/" in word and "." in word)
    return not is_path and is_token(word)


def scrub(text: str, name: str = "") -> str:
    """Text without the credentials within it. `name` is that of the setting that it is part of."""
    words = _words(name)
    if {"proxy", "url", "pushurl"}.intersection(words):
        login = _SCHEMELESS_LOGIN.match(text)
        if login and not is_reference(login[2]):
            text = login[1] + text[login.end() :]
    text = _PRIVATE_KEY.sub(PLACEHOLDER, text)
    is_public = bool(_PUBLIC.intersection(words))
    parts, position = [], 0
    for url in _URL.finditer(text):
        parts += [_scrub_words(text[position : url.start()], is_public), _scrub_url(url)]
        position = url.end()
    return "".join([*parts, _scrub_words(text[position:], is_public)])


def _scrub_words(text: str, is_public: bool) -> str:
    parts, position, start = [], 0, 0
    while found := _INTRODUCTION.search(text, start):
        start = found.end()
        if span := _introduced_credential(found):
            parts += [text[position : span[0]], PLACEHOLDER]
            position = start = span[1]
    text = "".join([*parts, text[position:]])

    def without_token(word: re.Match[str]) -> str:
        is_pinned = text.endswith(("@", "sha256:", "sha512-", "#"), 0, word.start())
        return PLACEHOLDER if not is_pinned and _is_bare_token(word[0]) else word[0]

    return text if is_public else _WORD.sub(without_token, text)


def _introduced_credential(found: re.Match[str]) -> tuple[int, int] | None:
    """Where the credential is that follows `token=`, `--password` or the like."""
    name, text = found["name"] or found["flag"] or found["inner"], found.string
    is_login = name in ("-u", "--user")
    if not (is_login or name == "sshpass -p" or names_credential(name)):
        return None
    start = found.end() - (text[found.end() - 1] in "\"'")
    if found["flag"] and text.startswith("-", start):
        return None  # The next flag.
    # Bounded, since a value that is no credential is searched again.
    value = _VALUE.match(text, start, start + 4096)
    if not value or not value.lastindex:
        return None
    start, end = value.span(value.lastindex)
    if value.lastindex == 3 and not is_reference(value[3]):
        end = start + len(value[3].rstrip(",;)]}\\"))
        is_prose = found["sign"] != "=" and not name.startswith(("-", "ssh")) and value[3].isalpha()
        if is_prose and text[end : end + 1] == " " and text[end + 1 : end + 2].isalpha():
            return None
    secret = text[start:end]
    if is_login:
        name, secret = "password", secret.partition(":")[2].lstrip("0123456789")
    if not any(map(str.isalnum, secret)):
        return None
    return (start, end) if is_credential(name.replace("sshpass -p", "pass"), secret) else None


def _scrub_url(url: re.Match[str]) -> str:
    scheme = url[1]
    login, place = _split_login(url[2])
    user, has_password, password = login.partition(":")
    if has_password and not is_reference(password):
        login = "" if "http" in scheme.lower() or is_token(user) else user
    elif is_token(user) or ("http" in scheme.lower() and not has_password):
        login = login if is_reference(login) else ""
    end = min((place + "?").index("?"), (place + ";").index(";"), (place + "#").index("#"))
    address, rest = place[:end], _PARAMETER.sub(_scrub_parameter, place[end:])
    if "http" in scheme.lower() or scheme.lower() in ("ws", "wss"):
        address = without_path_tokens(address)
    return f"{scheme}://{login}{'@' if login else ''}{address}{rest}"


def _split_login(rest: str) -> tuple[str, str]:
    """People leave `/`, `#` and `@` unescaped in passwords, so the first slash may be in one."""
    authority = rest.partition("/")[0]
    login, _, host = authority.rpartition("@")
    _, has_password, password = authority.partition(":")
    has_later_host = "." in rest.partition("@")[2].partition("/")[0]
    is_port = (password.isdigit() and not has_later_host) or is_reference(password)
    if has_password and not is_port and not _HOST.fullmatch(host) and "@" in rest:
        login = rest[: len(authority)] + rest[len(authority) :].partition("@")[0]
        login = login if len(login) < len(rest) else authority.rpartition("@")[0]
    return (login, rest[len(login) + 1 :]) if login else ("", rest)


def without_path_tokens(address: str) -> str:
    """`address` is a URL's host and path."""
    host, *segments = address.split("/")
    if f".{host.lower()}".endswith(_FORGES):
        return address
    kept = [host]
    for before, segment in pairwise([host, *segments]):
        word = found[0] if (found := _SEGMENT.match(segment)) else ""
        is_marked = before in _BEFORE_TOKEN and len(word) >= 8 and not word.islower()
        is_marked |= before in _BEFORE_TOKEN and len(word) >= 8 and any(map(str.isdigit, word))
        is_marked |= before == "t" and len(kept) <= 3 and len(word) > 4  # conda.
        is_public = before in _BEFORE_COMMIT or _is_package(before, word)
        if is_marked or (not is_public and is_token(word.removesuffix(".git"))):
            segment = PLACEHOLDER + segment[len(word) :]
        kept.append(segment)
    return "/".join(kept)


def _is_package(directory: str, name: str) -> bool:
    """Its tool names such a file, with a version and a build that can look like a token."""
    is_condas = directory == "noarch" or directory.startswith(("linux-", "osx-", "win-"))
    return name.endswith((".conda", ".tar.bz2") if is_condas else ".whl")


def _scrub_parameter(found: re.Match[str]) -> str:
    name, value = found[1] or "", found[2]
    if found.string[found.start() - 1] == "#" and not name:
        return found[0]  # A commit.
    is_secret = name.lower() in _SECRET_PARAMETERS and not is_reference(value)
    if is_secret or is_credential(name, value):
        return f"{name}={PLACEHOLDER}" if name else PLACEHOLDER
    return found[0]
