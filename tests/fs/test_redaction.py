"""Settings files lose their credentials and nothing else."""

import configparser
import json
import subprocess
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import given, settings, strategies as st

from sfw_sandbox._config.text import parse_toml
from sfw_sandbox._fs.redaction import without_credentials
from sfw_sandbox._fs.secretnames import candidates, holds_key, kind_of, may_hold_credentials

TOKEN = "Zk3q9XvT1canary7LmP0aB4"
ORDINARY_GIT = """[core]
\trepositoryformatversion = 0
\thooksPath = .husky/_
[remote "origin"]
\turl = git@example.com:me/CS101Assignment2Solution.git
\tpushurl = ssh://git@example.com:22/me/r.git
\tfetch = +refs/heads/*:refs/remotes/origin/*
[remote "up"]
\turl = https://example.com/them/ESP32-S3-WROOM-1-N16R8.git
[branch "fix-token-refresh"]
\tremote = origin
\tmerge = refs/heads/fix-token-refresh
[user]
\temail = me@example.com
[credential]
\thelper = store
"""


def git_parse(data):
    subprocess.run(["git", "config", "-f-", "-l"], input=data, check=True, capture_output=True)


def ini_parse(data):
    configparser.RawConfigParser().read_string(data.decode("utf-8-sig"))


# Each file, how to parse it, and its lines. A line with a canary has a secret; the others stay.
FILES = {
    ".git/config": (
        git_parse,
        ORDINARY_GIT
        + f"""[remote "a"]
\turl = https://me:canary@example.com/r.git
\turl = "https://canary@example.com/r.git" ; old
\turl = https://me:can/canary@example.com/r.git
\turl = https://me:"x#canary"@example.com/r.git
\turl = ssh://me:canary@example.com/r.git
\turl = https://example.com/{TOKEN}/r.git?access_token=canary
#\turl = https://me:canary@example.com/r.git
[url "https://canary@example.com/"]
\tinsteadOf = https://example.com/
[http] extraHeader = AUTHORIZATION: basic canary
\textraheader = X-Own: canary \\
canary
\tproxy = me:canary@example.com:3128
\tsslKey = /home/me/tls.key
[credential "https://example.com"]
\thelper = "!f() {{ echo username=me; echo password=canary; }}; f"
\thelper="!echo canary"
\thelper = !gh auth git-credential
[sendemail]
\tsmtpPass = canary
[user]
\tsigningkey = 3AA5C34371567BD23AA5C34371567BD23AA5C343
[github]
\ttoken=canary
""",
    ),
    ".npmrc": (
        None,
        f"""save-exact=true
always-auth=true
//example.com/:_authToken=canary
  //example.com:8443/a/:_password = "canary=="
_auth=/canary
; //example.com/:_authToken=canary
//example.org/:_authToken=${{NPM_TOKEN}}
@a:registry=https://example.com/{TOKEN}/
//example.com/{TOKEN}/:always-auth=true
# Auth: see the wiki
""",
    ),
    ".yarnrc": (None, '"//example.com/:_authToken" "canary=="\n# _auth "canary"\nemail a@b.c\n'),
    ".yarnrc.yml": (
        yaml.safe_load,
        """npmScopes:
  a:
    npmAuthToken: canary
  b:
    npmAuthToken: "${NPM_TOKEN:-}"
    npmAuthIdent: 'me:canary'
  c: {npmAuthToken: canary, npmAlwaysAuth: true}
  d:
    npmAuthToken: "${NPM_TOKEN:-canary}"
plugins:
  - checksum: 3aa5c34371567bd23aa5c34371567bd23aa5c343
""",
    ),
    ".aider.conf.yml": (
        yaml.safe_load,
        "api-key:\n- a=canary\n- b=canary\nopenai-api-key: > # canary\n  canary\nmodel: x\n",
    ),
    ".bundle/config": (
        yaml.safe_load,
        '---\nBUNDLE_GEMS__EXAMPLE__COM: "me:canary"\nBUNDLE_BUILD__PG: "--with-x"\n',
    ),
    ".condarc": (yaml.safe_load, "channels:\n  - https://example.com/t/canary/a\n  - defaults\n"),
    "pip.conf": (
        ini_parse,
        f"""[global]
index-url: https://me:canary@example.com/simple
extra-index-url =
    https://example.com/{TOKEN}/simple
    https://${{USER}}:${{TOKEN}}@example.com/simple
timeout = 5
""",
    ),
    ".hg/hgrc": (ini_parse, "[auth]\na.password = canary\n  canary\na.username = me\n"),
    "gradle.properties": (
        None,
        "org.gradle.jvmargs=-Xmx2g\nrepoPassword canary\\\n  canary\nsigning.keyId=24875D73\n"
        "url=https\\://me\\:canary@example.com\ngpr.key=canary\n",
    ),
    "bunfig.toml": (
        parse_toml,
        """[install.scopes]
a = { token = "canary", url = "https://example.com" }
b = { password = '''canary''' }
c = { token = "$npm_token" }
d = "https://me:canary@example.com"
# token = "canary"
""",
    ),
    ".cargo/config.toml": (
        parse_toml,
        '[registry]\ntoken = "canary"\ncredential-provider = "cargo:token"\n',
    ),
    ".mcp.json": (
        json.loads,
        f"""{{"mcpServers": {{"auth": {{
"command": "npx",
"args": ["--api-key",
  "canary", "--token=canary", "-e", "DB_PASSWORD=canary",
  "--header", "X-Api-Key:canary",
  "--auth", "oauth", "--port", "80", "@scope/server@1.2.3",
  "postgres://me:canary@example.com/db", "{TOKEN}"],
"url": "https:\\/\\/example.com\\/sse?key=canary",
"headers": {{"Authorization": "Bearer canary",
  "X-Key": "Bearer ${{input:key}}"}},
"env": {{"A_TOKEN": "canary", "OWN": "{TOKEN}",
  "MAX_TOKENS": "9"}}}}}}}}
""",
    ),
    ".claude/settings.local.json": (
        json.loads,
        """{"permissions": {"allow": ["Bash(gh auth token:*)", "Read(./secrets/**)",
"Bash(curl -H \\"Authorization: Bearer canary\\" -u me:canary https://example.com)",
"Bash(PGPASSWORD=canary psql:*)"]},
"apiKeyHelper": "get-key"}
""",
    ),
    "settings.xml": (
        ElementTree.fromstring,
        """<settings><server><username>me</username>
<password>canary</password><passphrase><![CDATA[<canary>]]></passphrase>
<password>${env.PASSWORD}</password>
<!-- <password>canary</password> -->
<property><name>Private-Token</name>
<value>canary</value></property>
<url>https://example.com/?a=1&amp;token=canary</url>
</server></settings>
""",
    ),
    "NuGet.Config": (
        ElementTree.fromstring,
        """<configuration><add key="Username" value="me" />
<add value='can>canary' key="ClearTextPassword" />
<apikeys><add key="https://example.com" value="canary" /></apikeys>
<add key="Password" value="%FEED_PASSWORD%" /></configuration>
""",
    ),
    ".env.test": (
        None,
        f"""PORT=80 # the port
export API_KEY = "canary
canary"
DATABASE_URL=postgres://me:canary@example.com/db
OWN={TOKEN}
# OLD_SECRET=canary and canary
TOKEN_URL=https://example.com/token
GITHUB_TOKEN=$(gh auth token)
EMPTY_PASSWORD=
""",
    ),
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("mark, end", [("", "\n"), ("\ufeff", "\r\n")])
def test_credentials_go_and_the_rest_stays(name, mark, end):
    parse, text = FILES[name]
    clean = without_credentials("/p/" + name, (mark + text.replace("\n", end)).encode())
    assert b"canary" not in clean and kind_of("/p/" + name) in ("settings", "env")
    for line in text.splitlines():
        assert "canary" in line or (line + end).encode() in clean
    assert without_credentials("/p/" + name, clean) == clean
    if parse:
        parse(clean)


def test_a_url_keeps_its_place_and_a_file_its_encoding():
    text = "[remote]\n  url = https://{}example.com/r.git # main\n"
    for encoding in ("utf-8", "utf-16"):
        clean = without_credentials("/p/.git/config", text.format("a:b@").encode(encoding))
        assert clean == text.format("").encode(encoding)


@pytest.mark.parametrize(
    "package",
    [
        "noarch/wheel-0.48.0-pyhd8ed1ab_0.conda",
        "linux-64/numpy-1.26.4-py312h8c4f3d7_0.tar.bz2",
        "files/a-1.0-py3h8c4f3d7-none-any.whl",
    ],
)
def test_a_packages_name_is_no_token_though_one_before_it_is(package):
    text = "index-url = https://example.com/{}/" + package + "\n"
    clean = without_credentials("/p/pip.conf", text.format(TOKEN).encode())
    assert clean == text.format("REDACTED").encode()


def test_an_ordinary_git_config_needs_no_closer_look():
    assert not may_hold_credentials(ORDINARY_GIT.encode())


def test_what_cannot_be_understood_is_emptied():
    assert without_credentials("/p/.mcp.json", b'{"token": "can\nary"}') == b"{}\n"
    assert without_credentials("/p/.npmrc", "_auth=canary".encode("utf-16-le")) == b""


PIECES = [*"\"'\\[]{}<>=:#;@/-$ \n\r", "token", "https://", "a", '"""', "<!--", "\xff", "\\ud800"]


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30))
def test_any_file_is_redacted_without_an_error(reached, pieces):
    content = "".join(["token", *pieces]).encode("latin-1")
    for name in FILES:
        kept = without_credentials("/p/" + name, content)
        assert isinstance(kept, bytes)
        reached("something was taken out", kept != content)


KINDS = {
    "env": ".env .env.local .env.bak .env~ .env.swp #.env# .envrc prod.env prod.env.old .dev.vars "
    ".env-prod app.env.local",
    "credentials": ".netrc .pypirc .aws/credentials .composer/auth.json kubeconfig a.P12 "
    "terraform.tfstate.backup config/master.key config/credentials/production.key",
    "key": "id_rsa id_ed25519.old tls.pem a.key deploy_key my-service-account.json auth.json "
    "shop-0123456789ab.json",
    "settings": ".git/modules/a/b/config .git/config.worktree .npmrc.bak .cursor/mcp.json",
    None: ".env.example .env.local.sample example.env .env.dist env.py .env.d.ts vite.env.d.ts "
    ".environment id_rsa.pub id_map.py truststore.jks src/config package.json settings.json "
    ".github/workflows/secrets.yml",
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds(kind):
    for path in KINDS[kind].split():
        assert kind_of("/p/" + path) == kind, path
        assert not kind or candidates([path.rpartition("/")[2]]), path
    assert candidates(["main.py", "package.json", "pom.xml", "README.md"]) == []


def test_only_what_is_private_is_a_key():
    def pem(label):
        return f"-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n".encode()

    assert holds_key(pem("CERTIFICATE") + pem("EC PRIVATE KEY"))
    assert holds_key(json.dumps({"private_key": pem("PRIVATE KEY").decode()}).encode())
    assert holds_key(b'{"http-basic": {"example.com": {}}}') and holds_key(TOKEN.encode())
    for public in (pem("CERTIFICATE"), pem("PUBLIC KEY"), b"ssh-ed25519 " + TOKEN.encode(), b""):
        assert not holds_key(public)
    assert not holds_key(b'{"client_secret": "Client secret", "password": "Password"}')
