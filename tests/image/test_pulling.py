"""`image pull` from a real registry, and the logins that it uses."""

import base64
import json
import random
import subprocess
from pathlib import Path

import images
import pytest
from harness import assert_refused
from images import Layout, contents, file, layer
from registries import AUTH, IDENTITY_TOKEN, PASSWORD, USER, store_login

from sfw_sandbox import SandboxError, list_images, pull_image, remove_image
from sfw_sandbox._image import logins, names, pulling, stored

DATA = random.Random(0).randbytes(50_000)
LAYERS = [layer(file("a", "1")), layer(file("b", DATA))]
FLAT = {"a": b"1", "b": DATA}


def test_an_ordinary_user_pulls_with_an_anonymous_token(sfw, token_registry, busybox_layout):
    name = token_registry.push(busybox_layout, "team/box:1")
    pulled = sfw.json("image", "pull", "--json", name)
    assert (
        pulled["digest"]
        == json.loads((busybox_layout / "index.json").read_text())["manifests"][0]["digest"]
    )
    assert sfw.json("image", "list", "--json") == [pulled]
    assert sfw("image", "pull", name).stdout == pulled["id"] + "\n"
    assert_refused(sfw("image", "pull", name + "x"), "was not found", "manifest unknown")


def test_the_policy_decides_whether_a_moved_tag_is_followed(registry, make_layout):
    name = registry.push(make_layout(LAYERS[0]), "moving:1")
    first = pulling.ensure(name, "missing")
    pinned = f"{registry.host}/moving@{list_images()[0]['digest']}"
    assert stored.find(pinned) == first
    registry.push(make_layout(*LAYERS, compression="zstd"), "moving:1")
    assert pulling.ensure(name, "missing") == first
    assert pulling.ensure(name, "always") != first
    assert contents(name) == FLAT
    assert stored.find(pinned) is None
    assert pull_image(pinned)["id"] == first.id
    assert remove_image(pinned) == [pinned]


def test_dockers_own_media_types(registry, make_layout):
    name = f"{registry.host}/docker-types:1"
    copy = ["skopeo", "--insecure-policy", "copy", "-q", "--format=v2s2", "--dest-tls-verify=false"]
    subprocess.run([*copy, f"oci:{make_layout(*LAYERS)}", f"docker://{name}"], check=True)
    pull_image(name)
    assert contents(name) == FLAT


def test_this_machines_image_is_taken_from_an_index(registry, tmp_path):
    layout = Layout(tmp_path / "layout")

    def entry(word, **platform):
        platform = {"os": "linux", "architecture": images.ARCHITECTURE} | platform
        return layout.image([layer(file(word))]) | {"platform": platform}

    attestation = {"annotations": {"vnd.docker.reference.type": "attestation-manifest"}}
    others = [entry("other", architecture="s390x"), entry("attestation") | attestation]
    layout.finish(layout.index(*others, entry("newer", variant="v9"), entry("ours")))
    pull_image(name := registry.push(layout, "index:1"))
    assert contents(name) == {"ours": b""}
    layout.finish(layout.index(*others))
    with pytest.raises(SandboxError, match="is for linux/s390x; use one for this machine"):
        pull_image(registry.push(layout, "index:2"))


@pytest.mark.parametrize("kind", ["basic_registry", "token_registry"])
def test_a_private_image_needs_the_stored_login(request, make_layout, kind):
    registry = request.getfixturevalue(kind)
    name = registry.push(make_layout(*LAYERS), "private/app:1")
    with pytest.raises(SandboxError, match=f"no access .*docker login {registry.host}"):
        pull_image(name)
    store_login({"auths": {registry.host: {"username": USER, "password": "wrong"}}})
    with pytest.raises(SandboxError, match=r"no access .*your stored login"):
        pull_image(name)
    store_login({"auths": {registry.host: AUTH}})
    pull_image(name)
    assert contents(name) == FLAT


def test_an_identity_token_is_traded_for_access(token_registry, make_layout):
    name = token_registry.push(make_layout(*LAYERS), "private/app:2")
    store_login({"auths": {token_registry.host: {"identitytoken": IDENTITY_TOKEN}}})
    assert pull_image(name)["name"] == name


@pytest.mark.parametrize(
    ("path", "variable", "key", "encoding"),
    [
        (".docker/config.json", None, "https://example.com/v1/", "utf-8-sig"),
        ("elsewhere/config.json", ("DOCKER_CONFIG", "elsewhere"), "example.com", "utf-16"),
        (".config/containers/auth.json", None, "example.com/team", "utf-8"),
        ("../run/containers/auth.json", None, "example.com/team/app", "utf-8"),
        ("auth.json", ("REGISTRY_AUTH_FILE", "auth.json"), "example.com", "utf-8"),
    ],
)
def test_where_a_login_is_found(monkeypatch, path, variable, key, encoding):
    wrong = {"auth": base64.b64encode(b"a:b").decode()}
    store_login({"auths": {"example.com/te": wrong, key: AUTH}}, path, encoding)
    if variable:
        monkeypatch.setenv(variable[0], str(Path.home() / variable[1]))
    assert logins.find(names.parse("example.com/team/app"))[:2] == (USER, PASSWORD)
    for other in ("example.com:5000/team/app", "example.com.example.net/team/app", "team/app"):
        assert not logins.find(names.parse(other))


def test_the_login_for_short_names_is_under_dockers_old_key():
    store_login({"auths": {f"https://{names.HUB_INDEX}/v1/": AUTH}})
    assert logins.find(names.parse("python")).password == PASSWORD


@pytest.mark.parametrize(
    "settings",
    [[], {"auths": 1}, {"auths": {"example.com": {"auth": PASSWORD}}}, {"credsStore": "../x"}],
)
def test_a_damaged_file_of_logins_is_named_but_not_quoted(settings):
    store_login(settings)
    with pytest.raises(SandboxError, match=r"config\.json is not a valid file of logins; correct"):
        logins.find(names.parse("example.com/app"))


def test_a_credential_helper_is_never_the_projects(
    basic_registry, make_layout, project, monkeypatch
):
    name = basic_registry.push(make_layout(*LAYERS), "helped:1")
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    ran, own, linked = (Path.home() / part for part in ("ran", "bin", "linked"))
    for folder in (project, project / "bin", own):
        folder.mkdir(exist_ok=True)
        helper = folder / "docker-credential-made-up"
        helper.write_text(f"#!/bin/sh\necho $1 $(cat) $PWD $PATH >{ran}\necho '{answer}'\n")
        helper.chmod(0o755)
    linked.mkdir()
    (linked / helper.name).symlink_to(project / helper.name)
    store_login({"credsStore": "absent", "credHelpers": {basic_registry.host: "made-up"}})
    untrusted = f":.:bin:../bin:{project}/bin:/proc/self/cwd"
    monkeypatch.setenv("PATH", f"{untrusted}:{linked}:/usr/bin")
    with pytest.raises(SandboxError, match="docker-credential-made-up is not on PATH outside"):
        pull_image(name)
    assert not ran.exists()
    monkeypatch.setenv("PATH", f"{untrusted}:{own}:/usr/bin")
    pull_image(name)
    assert ran.read_text() == f"get {basic_registry.host} / {own}:/usr/bin\n"
