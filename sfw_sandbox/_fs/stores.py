"""Where the caller's tools keep their credentials."""

from __future__ import annotations

import os

from .._sys import paths
from .._wire import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._config.caller import Caller

# Where a tool keeps programs or worktrees beside its logins, only the files are listed.
_HOME_SECRETS = " ".join(
    (
        # Keys, passwords and what was typed.
        ".ssh .gnupg .netrc .authinfo .password-store .pki .local/share/keyrings .config/op",
        ".local/share/kwalletd .local/share/python_keyring .config/sops .vault-token .env",
        ".bash_history .zsh_history .local/share/fish/fish_history .psql_history .mysql_history",
        ".mozilla .config/mozilla .thunderbird .config/google-chrome .config/chromium",
        ".config/BraveSoftware .config/microsoft-edge",
        # Clouds, containers and databases.
        ".aws .azure .config/gcloud .kube .oci .config/doctl .boto .s3cfg .config/rclone",
        ".docker .config/containers/auth.json .config/helm/registry .config/helm/repositories.yaml",
        ".terraformrc .terraform.d/credentials.tfrc.json .pulumi/credentials.json .config/hcloud",
        ".fly/config.yml .config/.wrangler/config .wrangler/config .config/netlify/config.json",
        ".local/share/com.vercel.cli .config/configstore/firebase-tools.json .databrickscfg",
        ".config/stripe .sentryclirc .pgpass .pg_service.conf .my.cnf .mylogin.cnf",
        # Forges.
        ".git-credentials .config/git/credentials .config/gh .config/hub .config/glab-cli",
        # Package managers.
        ".npmrc .yarnrc .yarnrc.yml .config/pnpm/rc .config/pnpm/auth.ini .config/pnpm/config.yaml",
        ".bunfig.toml .config/.bunfig.toml .cargo/credentials .cargo/credentials.toml",
        ".pypirc .pip/pip.conf .config/pip/pip.conf .config/pypoetry/auth.toml .config/uv/uv.toml",
        ".local/share/uv/credentials .config/pdm/config.toml .condarc .conda/.condarc .mambarc",
        ".config/conda/.condarc .config/binstar .mamba/auth .rattler/credentials.json",
        ".gem/credentials .local/share/gem/credentials .bundle/config .composer/auth.json",
        ".config/composer/auth.json .m2/settings.xml .m2/settings-security.xml",
        ".gradle/gradle.properties .nuget/NuGet/NuGet.Config .config/dart/pub-credentials.json",
        # Models and data.
        ".cache/huggingface/token .cache/huggingface/stored_tokens .huggingface/token",
        ".kaggle/kaggle.json .config/kaggle/kaggle.json .modal.toml .ollama/id_ed25519",
        # Coding agents. Their settings hold the keys of MCP servers.
        ".claude/.credentials.json .claude/settings.json .claude/backups .claude.json",
        ".claude.json.backup .codex/auth.json .codex/.credentials.json .codex/config.toml",
        ".gemini/oauth_creds.json .gemini/gemini-credentials.json .gemini/mcp-oauth-tokens.json",
        ".gemini/.env .gemini/settings.json .qwen/oauth_creds.json .qwen/settings.json",
        ".copilot/config.json .copilot/mcp-config.json .config/github-copilot .cursor/mcp.json",
        ".config/cursor/auth.json .local/share/opencode/auth.json .local/share/amp/secrets.json",
        ".local/share/opencode/mcp-auth.json .config/goose/secrets.yaml .pi/agent/auth.json",
        ".aider.conf.yml .aider/oauth-keys.env .continue/config.yaml .continue/.env",
        ".cline/data/secrets.json .codeium/windsurf/mcp_config.json",
    )
).split()
_SYSTEM_SECRETS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh"),
    *("/etc/ssl/private", "/etc/pki/tls/private"),
)
# Variables that name a store.
_NAMING = (
    *("GNUPGHOME", "NETRC", "KUBECONFIG", "DOCKER_CONFIG", "REGISTRY_AUTH_FILE", "GH_CONFIG_DIR"),
    *("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "CLOUDSDK_CONFIG", "AZURE_CONFIG_DIR", "GLAB_CONFIG_DIR"),
    *("NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "PIP_CONFIG_FILE", "UV_CREDENTIALS_DIR"),
    *("CONDARC", "RATTLER_AUTH_FILE", "PGPASSFILE", "PGSERVICEFILE", "PASSWORD_STORE_DIR"),
    *("RCLONE_CONFIG", "TF_CLI_CONFIG_FILE", "SOPS_AGE_KEY_FILE", "HF_TOKEN_PATH"),
    *("HELM_REGISTRY_CONFIG", "DATABRICKS_CONFIG_FILE"),
)
# Variables that move a directory of the home, with the stores in it.
_MOVING = {
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_CACHE_HOME": ".cache",
    "CARGO_HOME": ".cargo",
    "PNPM_CONFIG_HOME": ".config/pnpm",
    "POETRY_CONFIG_DIR": ".config/pypoetry",
    "COMPOSER_HOME": ".composer",
    "GRADLE_USER_HOME": ".gradle",
    "PULUMI_HOME": ".pulumi",
    "HF_HOME": ".cache/huggingface",
    "KAGGLE_CONFIG_DIR": ".kaggle",
    "CLAUDE_CONFIG_DIR": ".claude",
    "CODEX_HOME": ".codex",
    "COPILOT_HOME": ".copilot",
    "PI_CODING_AGENT_DIR": ".pi/agent",
}
# Variables that lead to further stores, with the way from their value.
_LEADING = (
    ("HF_TOKEN_PATH", "../stored_tokens"),
    ("CLAUDE_CONFIG_DIR", ".claude.json"),
    ("XDG_RUNTIME_DIR", "containers/auth.json"),
    *(("GEMINI_CLI_HOME", name) for name in _HOME_SECRETS if name.startswith(".gemini/")),
)


def credential_stores(caller: Caller) -> list[str]:
    """Where the caller's secrets usually are, whether or not they exist."""
    stores = [f"{home}/{name}" for home in caller.homes for name in _HOME_SECRETS]
    ways = [*((variable, "") for variable in _NAMING), *_LEADING]
    for variable, default in _MOVING.items():
        if variable in caller.environ:
            below = [name for name in _HOME_SECRETS if name.startswith(default + "/")]
            ways += [(variable, name[len(default) + 1 :]) for name in below]
    for variable, way in ways:
        value = caller.environ.get(variable, "")
        # Some tools take a list, as in KUBECONFIG, and all take a path from the working directory.
        for moved in filter(None, dict.fromkeys([value, *value.split(":")])):
            stores.append(os.path.normpath(os.path.join(caller.absolute(moved), way)))
    return [*stores, *_SYSTEM_SECRETS]


def is_credential_store(path: str, stores: Iterable[str]) -> bool:
    """Whether a path is in one of `stores`, or where any home directory would have a secret."""
    user = path.removeprefix("/home/").partition("/")[0]
    for home in (layout.SPARE_HOME, "/root", f"/home/{user}"):
        if path.startswith(home + "/") and paths.within_any(path[len(home) + 1 :], _HOME_SECRETS):
            return True
    return paths.within_any(path, stores)
