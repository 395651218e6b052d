from sfw_sandbox._config.caller import Caller
from sfw_sandbox._fs.stores import credential_stores, is_credential_store


def test_stores_follow_their_variables_and_spare_what_lies_beside_them(monkeypatch):
    moved = {"CODEX_HOME": "/a", "HF_TOKEN_PATH": "/b/token", "XDG_CONFIG_HOME": "/c"}
    for name, value in moved.items():
        monkeypatch.setenv(name, value)
    stores = credential_stores(Caller())
    for path in ("/a/auth.json", "/b/stored_tokens", "/c/pnpm/auth.ini", "/c/.bunfig.toml"):
        assert is_credential_store(path, stores)
    for path in ("/a/worktrees/one", "/b/hub", "/root/.claude/local/claude"):
        assert not is_credential_store(path, stores)
