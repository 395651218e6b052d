"""Every example in the README and the guides is run, page by page, in a small project.

A `console` block is typed into a terminal, and a `pycon` block goes to doctest. Both must print
what the page shows. So must any other block that has a `text` block directly after it.
"""

import json
import re
import socket
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from harness import ROOT, SYSTEM_PATH
from imaged import mirror_flags, store_layout, store_python
from origin import TOKEN, add_packages, origin
from servers import serving
from transcripts import Terminal, matches

BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?")
# The recipes there need sudo or a service, and the page says that they have not been run.
NOT_RUN = {"ci.md", "architecture.md"}
# tests/evals runs these, where the frameworks are installed.
NOT_RUN |= {"evals.md"}
DOCS = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [
    page
    for page in (ROOT / "README.md", *DOCS)
    if page.name not in NOT_RUN and BLOCK.search(page.read_text())
]
SCRIPTS = {"test": "ls built", "dev": "true", "prepare": "touch built"}
PROJECT = {
    "Makefile": "all:\n\tmkdir -p build && touch build/a\ntest lint:\n\t@echo $@ passed\n",
    "package.json": json.dumps({"scripts": SCRIPTS}),
    "package-lock.json": json.dumps({"lockfileVersion": 3, "packages": {"": {}}}),
    ".npmrc": "audit=false\nfund=false\nprogress=false\nupdate-notifier=false\n",
    "tests/test_a.py": "def test():\n    pass\n",
    "tests/test_b.py": "import unittest\nclass B(unittest.TestCase):\n    def test(self): pass\n",
    "requirements.txt": "",
    "src/a.py": "a=1\n",
    "input.csv": "1\n",
    "solution.py": "print(input())\n",
    "install.sh": "#!/bin/sh\ncat ~/.ssh/id_ed25519 ~/.aws/credentials 2>/dev/null\necho Done\n",
}
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "", "version": ""},
}


def run_block(sfw, kind, text):
    if kind == "json" and "mcpServers" in text:
        (server,) = json.loads(text)["mcpServers"].values()
        hello = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO})
        done = sfw.host(server["command"], *server["args"], input=hello + "\n")
        assert "serverInfo" in done.stdout
    elif kind == "json":
        done = sfw("batch", input=text)
        assert {json.loads(line)["exit_code"] for line in done.stdout.splitlines()} == {0}
    elif kind == "toml":
        sfw.write(sfw.home / ".config/sfw-sandbox/profiles/example.toml", text)
        done = sfw("run", "--profile=example", "--", "true")
    elif kind == "pycon":
        done = sfw.host("python", "-m", "doctest", sfw.write(sfw.base / "example.txt", text))
    else:
        program, name = {"sh": ("bash", "sh"), "python": ("python", "py"), "js": ("node", "mjs")}[
            kind
        ]
        options = ["-eo", "pipefail"] if kind == "sh" else []
        done = sfw.host(program, *options, sfw.write(f"example.{name}", text))
    assert done.returncode == 0, (text, done.stdout, done.stderr)
    return done.stdout


def with_stand_ins(sfw, request, text):
    """Each image and registry that a page names is one of ours, so that nothing is pulled."""
    if "--image python:3.13" in text:
        store_python(sfw, name="python:3.13")
    if "--image debian" in text:
        store_layout(sfw, request.getfixturevalue("debian_layout"), "debian")
    if "registry.example.com/team/app" in text:
        registry = request.getfixturevalue("registry")
        name = registry.push(request.getfixturevalue("busybox_layout"), "team/app:1.0")
        text = text.replace("registry.example.com/team/app:1.0", name)
    if (mirror := "--allow-net mirror.example.com") in text:
        text = text.replace(mirror, " ".join(mirror_flags()))
    return text


def with_servers(sfw, servers, text):
    """Each host that a page dials is on our loopback, and each port that it opens is free."""
    if "http://files.example.com" in text:
        site = servers.enter_context(serving(sfw.write(sfw.base / "hello.txt", "Hello\n").parent))
        text = text.replace("files.example.com", site.address)
    if "https://packages.example.com" in text:
        server = servers.enter_context(origin(sfw.base))
        add_packages(server)
        sfw.env["SSL_CERT_FILE"] = str(server.certificate)
        login = f"//{server.place}/npm/:_authToken=${{API_KEY}}"
        sfw.write(sfw.home / ".npmrc", f"registry={server.url}/npm/\n{login}\n")
        text = re.sub(r"(api|packages)\.example\.com", server.place, text)
    for port in re.findall(r" -p (\d{4})\b", text):
        with socket.create_server(("127.0.0.1", 0)) as free:
            text = re.sub(rf"\b{port}\b", str(free.getsockname()[1]), text)
    return text


def make_project(sfw):
    sfw.env["PATH"] = f"{Path(sys.executable).parent}:{SYSTEM_PATH}"
    sfw.env |= dict.fromkeys(("API_KEY", "ANTHROPIC_API_KEY"), TOKEN)
    for name, text in PROJECT.items():
        sfw.write(name, text, 0o755 if text.startswith("#!") else None)
    sfw.write(sfw.home / ".ssh/id_ed25519", "made-up key\n")
    sfw.write(sfw.home / ".gitconfig", "[user]\nname = You\nemail = you@example.com\n")
    sfw.bash("git init -q -b main && git add . && git commit -q -m Start")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_examples(own_sfw, page, request):
    make_project(own_sfw)
    with ExitStack() as stack:
        whole = with_servers(own_sfw, stack, with_stand_ins(own_sfw, request, page.read_text()))
        terminal = stack.enter_context(closing(Terminal(own_sfw)))
        for kind, text, shown in BLOCK.findall(whole):
            # The first two need a service. test_packaging.py runs scripts/install.
            if kind in ("nginx", "text") or "scripts/install" in text:
                continue
            if kind == "console":
                terminal.follow(text)
            else:
                printed = run_block(own_sfw, kind, text)
                assert not shown or matches(shown, printed), printed


def test_only_ids_times_and_marked_gaps_may_differ_from_what_is_shown():
    shown = "run 0123456789ab took 0.3 s\n...\n2 files in ...\n"
    assert matches(shown, "run ba9876543210 took 12.5 s\na\nb\n2 files in src\n")
    assert not matches(shown, "run ba9876543210 took 12.5 s\n3 files in src\n")
    assert not matches(shown, "run ba9876543210 took 12.5 s\n2 files in src\nand more\n")
    assert not matches("", "a warning\n")


def test_each_link_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *DOCS):
        for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / path if path else page).read_text()
            headings = re.findall(r"(?m)^#+ (.*)", text.lower())
            anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page.name, path, anchor)
