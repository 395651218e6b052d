import pytest

import sfw_sandbox as sfw
from sfw_sandbox._engine.sources import prepare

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
    monkeypatch.setenv("UV_EXTRA_INDEX_URL", f"{URL} https://example.com:443/hunter2@example.org")
    monkeypatch.setenv("PIP_INDEX_URL", "https://example.com/@example.org/hunter2")
    plan = prepare(sfw.Config(allow_net=["example.com"]))
    files, env, clean = plan.boot.generated, plan.job.env, "https://example.com/index"
    assert "hunter2" not in repr(plan)
    for path in ("/etc/pip.conf", "/etc/uv/uv.toml", "/.cargo/config.toml"):
        assert clean in files[path]
    assert files[env["npm_config_globalconfig"]].startswith(f"registry = {clean}\n")
    assert (env["GOPROXY"], env["UV_EXTRA_INDEX_URL"]) == (f"{clean},direct", clean)
    assert "AAAA" in files[files["/etc/pip.conf"].split("cert = ")[1].strip()]
    assert "credentials for example.com were left out" in plan.advice.remarks[0]
    assert plan.advice.remarks[-1].endswith("add --allow-net example.org")


def test_no_index_is_shown_unless_it_is_allowed(home):
    for config in (sfw.Config(), sfw.Config(allow_net=["example.net"])):
        plan = prepare(config)
        assert "example.com" not in repr((plan.boot, plan.job))


def test_a_broken_file_is_named_and_not_quoted(home):
    (home / ".config/uv/uv.toml").write_text("hunter2")
    remarks = "".join(prepare(sfw.Config(allow_net=["example.net"])).advice.remarks)
    assert "uv.toml is not valid" in remarks and "hunter2" not in remarks
