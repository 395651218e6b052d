import pytest

import sfw_sandbox as sfw
from sfw_sandbox._config.text import parse_toml
from sfw_sandbox._job.sources import prepare

URL = "https://me:hunter2@example.com/index"
SETTINGS = {
    ".config/pip/pip.conf": f"[global]\nindex_url = {URL}\ncert = ~/ca.pem\nproxy = hunter2",
    ".config/uv/uv.toml": f'[[index]]\nurl = "{URL}?token=hunter2"\ndefault = true',
    ".npmrc": f"registry={URL}\n@a:registry=https://example.org\n//example.com/:_authToken=hunter2",
    ".cargo/config.toml": f'[source.crates-io]\nreplace-with = "own"\n'
    f'[registries.own]\nindex = "sparse+{URL}/"\ntoken = "hunter2"',
    ".config/go/env": f"GOPROXY={URL},https://example.org,direct",
    "ca.pem": "-----BEGIN PRIVATE KEY-----\nhunter2\n-----END PRIVATE KEY-----\n"
    "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----",
}


@pytest.fixture
def home(project, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "CARGO_HOME", "GOPROXY", "PIP_CONFIG_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name, text in SETTINGS.items():
        (project.parent / name).parent.mkdir(parents=True, exist_ok=True)
        (project.parent / name).write_text(text.replace("\n", "\r\n"), encoding="utf-8-sig")
    return project.parent


def test_an_allowed_index_passes_without_credentials(home, monkeypatch):
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", URL)
    plan = prepare(sfw.Config(allow_net=["example.com"]))
    files, env, clean = plan.boot.root.generated, plan.job.env, "https://example.com/index"
    assert "hunter2" not in repr(plan)
    for path in ("/etc/pip.conf", "/etc/uv/uv.toml", "/.cargo/config.toml"):
        assert clean in files[path]
    assert f"registry = {clean}\n" in files[env["npm_config_globalconfig"]]
    assert (env["GOPROXY"], env["UV_EXTRA_INDEX_URL"]) == (f"{clean},direct", clean)
    assert "AAAA" in files[files["/etc/pip.conf"].split("cert = ")[1].strip()]
    assert plan.advice.unused_logins == ["example.com"]
    assert plan.advice.remarks[-1].endswith("add --allow-net example.org")


def test_no_index_is_shown_unless_it_is_allowed(home):
    for config in (sfw.Config(), sfw.Config(allow_net=["example.net"])):
        plan = prepare(config)
        assert "example.com" not in repr((plan.boot, plan.job))


def test_a_broken_file_is_named_and_not_quoted(home):
    (home / ".config/uv/uv.toml").write_text("hunter2")
    remarks = "".join(prepare(sfw.Config(allow_net=["example.net"])).advice.remarks)
    assert "uv.toml is not valid" in remarks and "hunter2" not in remarks


@pytest.mark.parametrize("path", ["Zk3q9XvT1hunter27LmP0aB4", "a:443/hunter2@example.org"])
def test_a_token_in_an_address_stays_out_and_no_other_index_takes_its_place(
    home, monkeypatch, path
):
    secret, public = f"https://example.com/{path}/simple/", "https://example.com/public"
    (home / ".config/pip/pip.conf").write_text(f"[global]\nextra-index-url = {secret} {public}")
    (home / ".config/uv/uv.toml").write_text(f'[[index]]\nurl = "{secret}"')
    (home / ".npmrc").write_text(f"@a:registry={secret}\nregistry=https://example.com/${{A_TOKEN}}")
    (home / ".cargo/config.toml").write_text(f'[registries.own]\nindex = "sparse+{secret}"')
    variables = {"A_TOKEN": "hunter2", "GOPROXY": f"{secret},{public}", "UV_INDEX": public}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    plan = prepare(sfw.Config(allow_net=["example.com"]))
    files = plan.boot.root.generated
    assert "hunter2" not in repr(plan) and public not in repr(plan)
    assert "REDACTED" in files["/etc/pip.conf"].split("\nindex-url = ")[1]
    (index,) = parse_toml(files["/etc/uv/uv.toml"].encode())["index"]
    assert index["default"] and "REDACTED" in index["url"]
    assert files[plan.job.env["npm_config_globalconfig"]].count("REDACTED") == 2
    assert plan.job.env["GOPROXY"] == "off"
    assert "left out and installs will fail" in "".join(plan.advice.remarks)


def test_settings_pass_whole_or_are_named(home, monkeypatch):
    proxies = "https://example.com/a|https://example.com/b,direct"
    (home / ".config/go/env").write_text(
        f"GOPROXY={proxies}\nGOPRIVATE=example.org/*\nGOFLAGS=-mod=mod\nGOAUTH=cat hunter2"
    )
    (home / ".npmrc").write_text(
        "registry=https://${NPM_HOST}/a/ ; ours\nignore-scripts\nomit[]=dev\ntag=${A_TOKEN}"
    )
    (home / ".config/uv/uv.toml").write_text(
        'exclude-newer = "2025-01-01"\nkeyring-provider = "subprocess"\n'
        '[[index]]\nurl = "https://example.com/a"\nformat = "flat"'
    )
    variables = {"NPM_HOST": "example.com", "A_TOKEN": "hunter2", "UV_PUBLISH_PASSWORD": "123456"}
    for name, value in (variables | {"npm_config_save_exact": "true"}).items():
        monkeypatch.setenv(name, value)
    online = prepare(sfw.Config(allow_net=["example.com"]))
    assert online.job.env["GOPROXY"] == proxies
    assert 'format = "flat"' in online.boot.root.generated["/etc/uv/uv.toml"]
    # The last plan comes from the cache.
    for plan in (online, prepare(sfw.Config()), prepare(sfw.Config())):
        files, env, left_out = plan.boot.root.generated, plan.job.env, plan.advice.left_out
        npmrc = files[env["npm_config_globalconfig"]]
        assert ("registry = https://example.com/a/\n" in npmrc) == (plan is online)
        assert "ignore-scripts = true\nomit[] = dev\n" in npmrc
        assert 'exclude-newer = "2025-01-01"' in files["/etc/uv/uv.toml"]
        assert (env["GOPRIVATE"], env["GOFLAGS"]) == ("example.org/*", "-mod=mod")
        assert env["npm_config_save_exact"] == "true"
        assert left_out["go"] == ["GOAUTH"] and "tag" in left_out["npm"]
        assert left_out["uv"] == ["keyring-provider", "UV_PUBLISH_PASSWORD"]
        assert "hunter2" not in repr(plan) and "123456" not in repr(env)
