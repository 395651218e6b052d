"""Private package indexes, with logins that stay outside."""

import base64
import os
from urllib.parse import quote

import pytest
from origin import TOKEN, add_packages

import sfw_sandbox as sfw

RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")
NPMRC = "registry={url}/npm/\nupdate-notifier=false\n//{place}/npm/:"
NODE = "echo {{}} >package.json; {} >&2; node -p 'require(\"tiny\").n'"
PYTHON = "{} --target . tiny >&2; python -c 'import tiny; print(tiny.n)'"
PIP, UV = PYTHON.format("python -m pip install"), PYTHON.format("uv pip install")
CARGO = """mkdir src; touch src/lib.rs; printf '[package]\\nname = "a"\\nversion = "1.0.0"
[dependencies]\\ntiny = { version = "1", registry = "own" }' >Cargo.toml
cargo fetch; cut -c4 ~/.cargo/registry/src/*/tiny-1.0.0/src/lib.rs"""
NETRC = {".netrc": "machine localhost login me password {token}\ndefault login a password b"}
CASES = {
    "npm": ({".npmrc": NPMRC + "_authToken=${{KEY}}"}, NODE.format("npm i --no-audit tiny")),
    "pnpm": ({".npmrc": NPMRC + "_auth={pair}"}, NODE.format("pnpm add tiny")),
    "yarn": (
        {".npmrc": NPMRC + "_password={encoded}\n//{place}/npm/:username=me"},
        NODE.format("yarn add tiny"),
    ),
    "bun": ({".npmrc": NPMRC + "_authToken={token}"}, NODE.format("bun add tiny")),
    "bunfig": (
        {".bunfig.toml": '[install]\nregistry = {{url = "{url}/npm/", token = "$KEY"}}'},
        NODE.format("bun add tiny"),
    ),
    "pip": (
        {".config/pip/pip.conf": "[global]\nindex-url = https://me:{quoted}@{place}/simple"},
        PIP,
    ),
    "uv": ({".config/uv/uv.toml": '[[index]]\nname = "own"\nurl = "{url}/simple"'}, UV),
    "cargo": (
        {
            ".cargo/config.toml": '[registries.own]\nindex = "sparse+{url}/cargo/"',
            ".cargo/credentials.toml": '[registries.own]\ntoken = "{token}"',
        },
        CARGO,
    ),
    "go": (
        NETRC | {".config/go/env": "GOPROXY={url}/mod\nGOSUMDB=off"},
        "go mod init a; go mod download example.com/tiny@v1.0.0 && echo 7",
    ),
}


@pytest.fixture
def home(project, api, monkeypatch, all_clients):
    """Writes the user's settings."""
    for name in ("XDG_CONFIG_HOME", "CARGO_HOME", "GOPROXY", "PIP_CONFIG_FILE", "NETRC"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", all_clients)
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    monkeypatch.setenv("UV_INDEX_OWN_PASSWORD", TOKEN)
    add_packages(api)
    words = {"url": api.url, "place": api.place, "token": TOKEN, "quoted": quote(TOKEN, "")}
    words |= {"pair": base64.b64encode(f"me:{TOKEN}".encode()).decode()}
    words |= {"encoded": base64.b64encode(TOKEN.encode()).decode()}

    def write(files):
        for name, text in files.items():
            (project.parent / name).parent.mkdir(parents=True, exist_ok=True)
            (project.parent / name).write_text(text.format(**words) + "\n")

    return write


def run(script, *hosts, **settings):
    config = sfw.Config(**{"allow_net": hosts, "index_credentials": True} | settings)
    return sfw.run(
        ["sh", "-c", f"mkdir /tmp/a; cd /tmp/a; {script}"], config, text=True, timeout=100
    )


@pytest.mark.parametrize("tool", CASES)
def test_each_tool_installs_from_an_index_that_wants_a_token(home, api, tool):
    files, script = CASES[tool]
    home(files)
    result = run(f"{script}; env; grep -rsah '' /etc /.sfw-sandbox /.cargo ~", api.place)
    assert result.stdout.startswith("7\n"), result.stderr
    assert "canary" not in result.stdout + result.stderr
    assert any(each["used"] for each in result.secrets.values())


def test_a_login_only_reads_and_only_below_its_path(home, api):
    home({".npmrc": NPMRC + "_authToken={token}"})
    code = "curl -so /dev/null -w '%{http_code} ' --path-as-is"
    script = f"""{code} -H 'X-HTTP-Method-Override: PUT' {api.url}/npm/tiny
        {code} -I {api.url}/npm/tiny; {code} {api.url}/hello; {code} {api.url}/npm/%2e%2e/hello
        {code} -fX PUT {api.url}/npm/tiny"""
    result = run(script, api.place)
    assert result.stdout.split() == ["200", "200", "401", "401", "401"]
    assert "X-HTTP-Method-Override" not in api.requests[0].headers
    assert "for reading" in result.hints[0]


def test_a_netrc_serves_only_the_hosts_that_are_named(home, api, looked_up):
    home({".netrc": "machine api.example.com login me password {token}"})
    place = f"api.example.com:{api.server_port}"
    for rule, said in ((place, "welcome\n"), ("*", "unknown\n")):
        assert run(f"curl -s https://{place}/hello", rule, api.address).stdout == said


def test_settings_as_people_have_them_give_the_right_login_or_none(home, api):
    (api.site / "text").write_text("def login(password)")
    git_index = '[registries.own]\nindex = "{url}/index.git"\ntoken = "{token}"'
    proxy = "https-proxy=http://me:{quoted}@{place}\n//{place}/:_password=pässwort\n//{place}/:username=a"
    home({".cargo/config.toml": git_index, ".npmrc": proxy})
    assert run(f"curl -s {api.url}/hello", api.place).stdout == "unknown\n"
    first = '# Mine\r\nmachine localhost protocol https login "{token}" password password'
    home({".netrc": first + "\r\nmachine localhost login other password other"})
    script = f"curl -s {api.url}/text; curl -s -X GET -d body {api.url}/text"
    assert run(script, api.place).stdout == "def login(password)unknown\n"


def test_the_hint_comes_only_after_a_refusal(home, api):
    home({".npmrc": f"cafile={api.certificate}\n" + NPMRC + "_authToken={token}"})
    for script, has_hint in (("npm view tiny", True), ("true", False), ("ls missing", False)):
        hints = run(script, api.place, index_credentials=False).hints
        assert any("--index-credentials" in hint for hint in hints) == has_hint, hints


def test_a_kept_home_follows_the_users_registry_until_it_has_its_own(home, api):
    for path in ("one", "two"):
        home({".npmrc": f"registry={{url}}/{path}"})
        assert f"/{path}\n" in run("cat ~/.npmrc", api.place, cache=True).stdout
    assert run("cat ~/.npmrc; echo own >~/.npmrc", cache=True, index_credentials=False).stdout == ""
    assert run("cat ~/.npmrc", api.place, cache=True).stdout == "own\n"
