"""Which of a project's files may hold secrets, going by their names and a glance at the content."""

from __future__ import annotations

import os

from . import tokens

# Files that mix settings and credentials, by their syntax. `/` puts a parent's name in front.
_SETTINGS = {
    name: syntax
    for syntax, names in {
        "git": ".gitmodules .lfsconfig config.worktree",
        "npm": ".npmrc npmrc .pnpmrc .yarnrc pnpm/rc",
        "ini": "pip.conf pip.ini .hg/hgrc .hgrc .sentryclirc .wgetrc .curlrc .dvc/config "
        ".dvc/config.local .aws/config .databrickscfg",
        "properties": "gradle.properties local.properties keystore.properties key.properties "
        "signing.properties secrets.properties sentry.properties",
        "env": ".flaskenv",
        "toml": "bunfig.toml .bunfig.toml uv.toml .uv.toml poetry.toml pdm.toml .cargo/config "
        ".cargo/config.toml .codex/config.toml mise.local.toml .mise.local.toml .pixi/config.toml",
        "yaml": ".yarnrc.yml .bundle/config .condarc condarc .mambarc .gemrc .aider.conf.yml "
        "gemrc .aider.model.settings.yml .continue/config.yaml",
        "xml": "settings.xml nuget.config",
        "json": ".mcp.json mcp.json mcp_config.json mcp_settings.json claude_desktop_config.json "
        ".claude.json .gemini/settings.json .qwen/settings.json .zed/settings.json "
        ".vscode/settings.json .vscode/launch.json .continue/config.json opencode.json "
        "opencode.jsonc .opencode.json crush.json .crush.json local.settings.json .bowerrc "
        "cypress.env.json http-client.private.env.json",
    }.items()
    for name in names.split()
}
_SCRIPTS = ("vars", "renviron.site", "rprofile.site")
_CREDENTIALS = frozenset(
    (
        *(".netrc", "_netrc", ".pypirc", ".git-credentials", ".pgpass", ".pg_service.conf"),
        *(".my.cnf", ".mylogin.cnf", ".s3cfg", ".boto", ".dockercfg", ".docker/config.json"),
        *(".aws/credentials", ".gem/credentials", ".git/credentials", ".cargo/credentials"),
        *(".cargo/credentials.toml", ".composer/auth.json", "composer/auth.json", "rclone.conf"),
        *(".codex/auth.json", ".claude/.credentials.json", ".gemini/oauth_creds.json"),
        *("kubeconfig", "kubeconfig.yaml", "kubeconfig.yml", ".kube/config", "talosconfig"),
        *(".terraformrc", "credentials.tfrc.json", "application_default_credentials.json"),
        *(".vault-token", ".vault_pass", ".vault_pass.txt", ".vault-pass", ".vault_password"),
        *("master.key", ".secrets", ".secrets.toml", "secrets.toml", "secrets.json"),
        *("secrets.yml", "secrets.yaml"),
    )
)
_CREDENTIAL_ENDS = (".tfstate", ".kubeconfig", ".keytab", ".kdbx", ".publishsettings")
_KEY_STORE_ENDS = (".p12", ".pfx", ".jks", ".keystore")
_KEY_ENDS = (
    *(".pem", ".key", ".ppk", ".p8", ".pk8", ".der", ".asc", ".ovpn", ".jwk", ".priv"),
    *("_rsa", "_dsa", "_ecdsa", "_ed25519", "_key", "-key", ".agekey"),
)
_KEY_NAMES = ("key.txt", "keys.txt", "privatekey", "sa.json")
_KEY_JSON_WORDS = ("account", "cred", "secret", "key", "token", "auth", "adminsdk", "gcp")
# In these directories, `secrets.yml` and the like are code.
_CODE_DIRECTORIES = ("workflows", "templates", "tasks", "locales", "schemas")

_BACKUP_ENDS = (".bak", ".backup", ".old", ".orig", ".save", ".swp", ".swo", ".tmp", "~", "#")
_EXAMPLE_WORDS = frozenset(("example", "examples", "sample", "template", "tmpl", "tpl", "dist"))
_STAGES = frozenset(("local", "dev", "development", "test", "staging", "prod", "production"))
# What an env file's name may not end in: source, documents, and what is encrypted.
_NOT_ENV = frozenset(
    (
        *("js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "map", "py", "pyc", "rb", "go"),
        *("rs", "md", "rst", "html", "j2", "schema", "enc", "encrypted", "gpg", "age", "vault"),
    )
)

_NAMES = frozenset(name.rpartition("/")[2] for name in (*_SETTINGS, *_CREDENTIALS, *_KEY_NAMES))
_ENDS = (*_CREDENTIAL_ENDS, *_KEY_STORE_ENDS, *_KEY_ENDS, *_BACKUP_ENDS, ".tfvars", ".env")
_STARTS = (".env", ".dev.vars", "id_")
# The first sieve takes a name for its last three characters, or for one of these marks.
_MARKS = (".env", ".gitconfig", "/.dev.", "/id_", "~", "#")
_TAILS = frozenset(case(name[-3:]) for name in (*_NAMES, *_ENDS) for case in (str.lower, str.upper))


def candidates(names: list[str]) -> list[str]:
    """Those of a directory's entries that `kind_of` may have an answer for."""
    near = [name for name in names if name[-3:] in _TAILS]
    joined = "/" + "/".join(names)
    for mark in _MARKS:
        if mark in joined:
            near += [name for name in names if mark in "/" + name and name[-3:] not in _TAILS]
    return list(filter(_is_candidate, dict.fromkeys(near))) if near else near


def possible_secrets(directory: str, names: list[str]) -> list[str]:
    """As much of a listing as `candidates` and `in_git_directory` need."""
    return names if "/logs" in directory or "HEAD" in names else candidates(names)


def in_git_directory(directory: str, names: list[str]) -> list[str]:
    """Those of its entries that are git's settings or logs, which no name alone gives away."""
    if "/logs" in directory and _is_git_log(directory + "/"):
        return names
    if "HEAD" in names or len(names) == 1:  # A file that has just come is asked about alone.
        return [name for name in names if _is_git_setting(f"{directory}/{name}")]
    return []


def _is_git_setting(path: str) -> bool:
    directory, _, name = path.rpartition("/")
    is_named_so = "config" in name or name.endswith(".inc")
    return is_named_so and not name.endswith(".lock") and os.path.isfile(directory + "/HEAD")


def _is_git_log(path: str) -> bool:
    """`git pull URL` and `git fetch URL` write their arguments there."""
    directory, has_logs, _ = path.partition("/logs/refs/")
    if not has_logs:
        directory, has_logs, name = path.rpartition("/logs/")
        has_logs = has_logs if name in ("", "HEAD") else ""
    return bool(has_logs) and os.path.isfile(directory + "/HEAD")


def _is_candidate(name: str) -> bool:
    name = name.lower()
    if name in _NAMES or ".env" in name or ".gitconfig" in name:
        return True
    if name.endswith(".json"):
        return name.startswith("settings") or _is_key_json(name)
    return name.endswith(_ENDS) or name.startswith(_STARTS)


def _is_key_json(name: str) -> bool:
    for word in _KEY_JSON_WORDS:
        if word in name:
            return True
    # Google names a key after its project and the start of its id.
    return name[-18:-17] == "-" and not name[-17:-5].strip("0123456789abcdef")


def kind_of(path: str) -> str | None:
    """One of "env", "credentials", "settings", "log", and "key", which still needs `holds_key`."""
    if _is_git_log(path):
        return "log"
    parent, name = _last_names(path)
    if name in _CREDENTIALS or f"{parent}/{name}" in _CREDENTIALS:
        return None if parent in _CODE_DIRECTORIES and "secrets" in name else "credentials"
    if _settings_syntax(path):
        return "settings"
    if _is_env(name):
        return None if _EXAMPLE_WORDS.intersection(_words(name)) else "env"
    if name.endswith(_CREDENTIAL_ENDS) or "/git-crypt/keys/" in path:
        return "credentials"
    if name.endswith(".key") and path.lower().endswith("/config/credentials/" + name):
        return "credentials"  # Rails.
    if name.endswith(_KEY_STORE_ENDS):
        # These hold only certificates, or Android's key that everyone has.
        is_public = "trust" in name or name.startswith(("cacerts", "debug."))
        return None if is_public else "credentials"
    if {"pub", "public", "pubkey", "publickey"}.intersection(_words(name)):
        return None
    if name.startswith("id_"):
        return None if name.rpartition(".")[2] in _NOT_ENV else "key"
    is_json = name.endswith(".json") and _is_key_json(name)
    return "key" if is_json or name.endswith(_KEY_ENDS) or name in _KEY_NAMES else None


def syntax_of(path: str) -> str | None:
    """How a settings file, an env file or one of an installation's is written."""
    if _is_git_log(path):
        return "log"
    parent, name = _last_names(path)
    if parent == "conda-meta":
        return "conda" if name == "state" else "json" if name.endswith(".json") else None
    if (parent == "bin" and "activate" in name) or name in _SCRIPTS:
        return "script"
    return _settings_syntax(path) or ("env" if _is_env(name) else None)


def _settings_syntax(path: str) -> str | None:
    parent, name = _last_names(path)
    is_in_git = parent.endswith(".git") or ".git/modules/" in path
    if (name == "config" and is_in_git) or _is_git_setting(path):
        return "git"
    if ".gitconfig" in name and _words(name)[-1] not in _NOT_ENV:
        return "git"
    if parent == ".claude" and name.startswith("settings") and name.endswith(".json"):
        return "json"
    if parent == "condarc.d":
        return "yaml"
    if name.endswith(".tfvars"):
        return "toml"
    return _SETTINGS.get(name) or _SETTINGS.get(f"{parent}/{name}")


def _last_names(path: str) -> tuple[str, str]:
    """The parent's name and the file's. A backup or an editor's copy goes by its original's."""
    directory, _, name = path.lower().rpartition("/")
    for _ in range(3):
        if name.endswith(_BACKUP_ENDS):
            name = name.strip("#~") if name[-1] in "#~" else name.rpartition(".")[0]
    return directory.rpartition("/")[2], name


def _words(name: str) -> list[str]:
    return name.replace("-", ".").replace("_", ".").replace(" ", ".").split(".")


def _is_env(name: str) -> bool:
    words = _words(name)
    if name.endswith((".env", ".envrc")):
        return True
    if words[:2] in (["", "env"], ["", "envrc"]) or name.startswith(".dev.vars"):
        return words[-1] not in _NOT_ENV
    if name.startswith(".env") and name[4:].isdigit():
        return True
    return ".env." in name and words[-1] in _STAGES


_KEY_SIGNS = (
    *(b"PuTTY-User-Key-File-", b"AGE-SECRET-KEY-1", b"-----BEGIN OpenVPN Static key"),
    *(b"---- BEGIN SSH2 ENCRYPTED PRIVATE KEY", b"\0GITCRYPTKEY"),
)
_SECRET_FIELDS = (
    *(b"private_key", b"privatekey", b"client_secret", b"clientsecret", b"refresh_token"),
    *(b"refreshtoken", b"access_token", b"accesstoken", b"secretaccesskey", b"api_key", b"apikey"),
)
_COMPOSER_FIELDS = (
    *(b"http-basic", b"bearer", b"github-oauth", b"gitlab-token", b"gitlab-oauth"),
    b"bitbucket-oauth",
)


def holds_key(start: bytes) -> bool:
    """Whether a file's first 64 KiB hold a private key, or a login in a well-known form."""
    # In DER, a private key starts with its version, where a certificate has another sequence.
    if start[:1] == b"\x30" and len(start) > 32:
        body = start[2 + max(start[1] - 0x80, 0) :]
        if body[:3] in (b"\x02\x01\x00", b"\x02\x01\x01"):
            return True
    if any(sign in start for sign in _KEY_SIGNS):
        return True
    text = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").strip()
    for end in (b"PRIVATE KEY-----", b"PRIVATE KEY BLOCK-----"):
        # Source code that only names the marker closes a quote after it.
        if any(after[:1] not in b"\"'`" for after in text.split(end)[1:]):
            return True
    if text.startswith(b"{"):
        return _holds_login(text.lower().translate(None, b"\t\r\n"))
    return len(text.split(None, 1)) == 1 and tokens.is_token(text[:200].decode("latin-1"))


def _holds_login(json: bytes) -> bool:
    def values(field: bytes) -> list[bytes]:
        found = (after[:200].lstrip() for after in json.split(b'"%s"' % field)[1:])
        return [after[1:].lstrip() for after in found if after.startswith(b":")]

    if any(value.startswith(b"{") for field in _COMPOSER_FIELDS for value in values(field)):
        return True
    if b'"service_account"' in json and values(b"private_key"):
        return True
    fields = (*_SECRET_FIELDS, b"d") if b'"kty"' in json else _SECRET_FIELDS
    strings = [v.split(b'"')[1] for field in fields for v in values(field) if v.startswith(b'"')]
    # A translation has the same fields, with labels in them.
    return any(len(s) > 5 and s.isascii() and b" " not in s for s in strings)


_SIGNS = (
    *(b"token", b"pass", b"pw", b"secret", b"auth", b"key", b"cred", b"pat", b"header", b"cookie"),
    *(b"bearer", b"proxy", b"login", b"salt", b"dsn", b"bundle_", b"-u ", b"--user", b"echo"),
    *(b"printf", b"jwt", b"otp", b"env_vars"),
    # Any of the above could be spelled with these.
    *(b"\0", b"\\\n", b"\\\r", b"\\u", b"\\/", b"\\:", b"&#"),
)
# Common in files that hold nothing.
_INNOCENT = (b"signingkey", b"[credential", b"path", b"patch", b"author ", b"[author]")
_URL_SIGNS = (b"@", b"?", b";", b"/t/", b"/priv/")
_WORD_BYTES = bytes(b if bytes([b]).isalnum() or b in b"_-+/." else 32 for b in range(256))


def may_hold_credentials(content: bytes) -> bool:
    """False only if `redaction.without_credentials` would leave the file as it is."""
    # Branches have any name at all, and there can be hundreds.
    lines = [line for line in content.split(b"\n") if not _names_branch(line)]
    content = b"\n".join(lines)
    lower = content.lower()
    for word in _INNOCENT:
        lower = lower.replace(word, b" ")
    if any(sign in lower for sign in _SIGNS):
        return True
    if any(b":" in word.rpartition(b"@")[0] for word in _without_git_user(lower).split()):
        return True
    return may_hold_login_in_url(content) or _holds_token(content)


def may_hold_login_in_url(content: bytes) -> bool:
    rests = _without_git_user(content).split(b"://")[1:]
    urls = {b"".join(rest[:4096].split(None, 1)[:1]) for rest in rests}
    return any(any(sign in url.lower() for sign in _URL_SIGNS) or _holds_token(url) for url in urls)


def _without_git_user(content: bytes) -> bytes:
    return content.replace(b"ssh://git@", b"ssh://")


def _holds_token(content: bytes) -> bool:
    long = [word for word in content.translate(_WORD_BYTES).decode().split() if len(word) >= 12]
    return any(tokens.is_token(part) for word in long for part in {word, *word.split("/")})


def _names_branch(line: bytes) -> bool:
    if line.startswith(b"\tmerge = refs/heads/"):
        return line.count(b" ") == 2
    return line.startswith(b'[branch "') and line.endswith(b'"]') and line.count(b" ") == 1
