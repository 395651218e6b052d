"""Install, test, serve, review and apply, against a registry on loopback."""

import json
import os
import re
import urllib.request

from harness import eventually
from servers import serving

SERVER = """const text = () => require("tiny") + require("fs").readFileSync("page")
require("http").createServer((_, reply) => reply.end(text())).listen(5173, "localhost")"""


def publish(sfw, registry, directory):
    sfw.write(directory / "package/package.json", '{"name": "tiny", "version": "1.0.0"}')
    sfw.write(directory / "package/index.js", 'module.exports = "tiny "')
    sfw.host("tar", "czf", "tiny.tgz", "package", cwd=directory)
    version = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": f"{registry.url}/tiny.tgz"}}
    sfw.write(directory / "tiny", json.dumps({"name": "tiny", "versions": {"1.0.0": version}}))


def page(address):
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read()
    except OSError:
        return None


def test_the_story(own_sfw):
    sfw, directory = own_sfw, own_sfw.folder("../registry")
    sfw.env["PATH"] = os.environ["PATH"]
    scripts = {"test": "node -p \"require('tiny')\"", "dev": "node server.js"}
    sfw.write("package.json", json.dumps({"dependencies": {"tiny": "1"}, "scripts": scripts}))
    sfw.write("server.js", SERVER)
    sfw.write("page", "old")
    quietly = ["--no-audit", "--no-update-notifier", "--silent"]
    with serving(directory) as registry:
        publish(sfw, registry, directory)
        sfw.write(sfw.home / ".npmrc", f"registry={registry.url}")
        sfw.host("npm", "install", "--package-lock-only", *quietly)
        sfw("profile", "save", "npm", "--cow", "--cache", "--allow-net", registry.address)
        run = ["run", "--profile", "npm"]
        registry.requests.clear()
        assert sfw(*run, "--", "npm", "ci", *quietly).returncode == 0
        assert [request.path for request in registry.requests] == ["/tiny.tgz"]
    assert sfw(*run, "--continue", "--", "npm", "test", *quietly).stdout == "tiny \n"
    with sfw.start(*run, "--continue", "-p", "0:5173", "--", "npm", "run", "dev", *quietly) as dev:
        address = "http://" + re.search(r"is at (\S+)", dev.stderr.readline().decode())[1]
        assert eventually(lambda: page(address)) == b"tiny old"
        sfw.write("saved", "new").rename(sfw.project / "page")
        assert page(address) == b"tiny new"
        dev.send_signal(2)
    assert "node_modules/  3 added" in sfw("diff", "--summary").stdout
    assert not (sfw.project / "node_modules").exists()
    sfw("apply")
    assert sfw.host("npm", "test", *quietly).stdout == "tiny \n"
    assert list(sfw.home.glob(".cache/sfw-sandbox/homes/*/home/.npm/_cacache/content-v2/*"))
