"""Saving a sandbox's root as a new image."""

import random

import pytest
from harness import assert_refused, seeds
from imaged import store_busybox
from images import busybox_layout, directory, file, layer
from origin import TOKEN

import sfw_sandbox
from sfw_sandbox import Config

LOOK = """cd /; stat -c %a root
find bin/mine etc/passwd home srv tmp 2>/dev/null | sort | while read -r name; do
    stat -c '%N %F %a %u:%g' "$name"; [ ! -f "$name" ] || { stat -c '%h %Y' "$name"; cat "$name"; }
done"""
FILES = (directory("srv/d"), file("srv/d/a", "a"), file("srv/d/b", "b"), file("srv/f", "f"))


@pytest.mark.parametrize(
    "flags", [["--no-cwd"], ["--no-cwd", "--tmp-mib=9", "--tmpfs=/scratch", "--user=app"]]
)
def test_the_new_image_has_what_the_sandbox_had(sfw, flags):
    image = store_busybox(sfw, *FILES, Env=["PATH=/bin", "A=1"], WorkingDir="/srv")
    sfw("create", "--id=box", image, *flags)
    script = """
        echo >>/etc/passwd; cp /etc/group /bin/mine; chown 70000:app /bin/mine; chmod 6711 /bin/mine
        rm -r d; mkdir d; echo c >d/c; ln d/c hard; ln -s nowhere link; rm f; mkfifo pipe
        echo kept >/tmp/t; echo odd >"$(printf 'a\\377 b')"; touch gone; rm gone; touch /dev/shm/no
    """
    assert sfw("exec", "--user=0", "box", "sh", "-ec", script).returncode == 0
    before = sfw("exec", "--user=0", "box", "sh", "-c", LOOK).stdout
    assert "6711 70000:1234" in before
    made = sfw.json("commit", "--json", "box", "saved:1")
    assert made["id"] in [each["id"] for each in sfw.json("image", "list", "--json")]
    assert sfw.sh(LOOK, "--image=saved:1", "--no-cwd").stdout == before
    assert (
        sfw.sh("echo $A $PWD; ls -d /scratch /dev/shm/*", "--image=saved:1", "--no-cwd").stdout
        == "1 /srv\n"
    )


def test_it_holds_nothing_of_ours_or_of_the_hosts(own_sfw):
    sfw, bundle = own_sfw, "etc/ssl/certs/ca-certificates.crt"
    image = store_busybox(sfw, file(bundle, "own\n"), file("etc/resolv.conf", "the image's"))
    sfw.write("source.py", "project-canary")
    sfw.write(sfw.home / ".gitconfig", "[user]\nname = name-canary\n")
    sfw.write(
        sfw.home / ".config/pip/pip.conf", "[global]\nindex-url = https://a.example.com/canary\n"
    )
    flags = ["--secret=KEY@a.example.com", "-eOTHER=env-canary", "--cow", "--cache"]
    sfw("create", "--id=box", image, *flags, env={"KEY": TOKEN})
    script = f"""
        echo "token=$KEY" >/settings; cp /{bundle} /copy; echo 10.0.0.1 db >>/etc/hosts
        echo home-canary >~/login; echo cow-canary >new; ln -s $KEY /link-$KEY
        chown -Rh app /etc; chmod -R a+rX /etc; cat /etc/xdg/pip/pip.conf /settings; tail -n2 /copy
    """
    seen = sfw("exec", "box", "sh", "-ec", script).stdout
    *_, placeholder, last_of_authority, _ = seen.splitlines()
    assert "a.example.com/canary" in seen and placeholder.startswith("token=sfw-placeholder")
    assert "/root is a kept home" in sfw("commit", "box", "saved").stderr
    sfw("image", "export", "saved", archive := sfw.base / "saved.tar")
    newest = sfw.bash(f"mkdir x; tar -xf {archive} -C x; for f in x/blobs/*/*; do zcat -f $f; done")
    for trace in (
        "canary",
        TOKEN,
        "sfw-placeholder",
        last_of_authority,
        "10.0.0.1",
        str(sfw.project)[1:],
    ):
        assert trace not in newest.stdout
    done = sfw.sh(f"cat /{bundle}; head -c9 /settings", "--image=saved", "--no-cwd")
    assert done.stdout.replace("*", "").split() == ["own", "token="]


def test_what_cannot_be_committed_is_refused(sfw):
    sfw("create", "--id=plain")
    assert_refused(sfw("commit", "plain", "a"), "--image")
    assert_refused(sfw("commit", "a"), "commit ID NAME")
    sfw("create", "--id=box", store_busybox(sfw))
    assert_refused(sfw("commit", "box", "Bad Name"), "invalid image name")
    sfw("exec", "box", "touch", "/bin/.wh.sh")
    assert_refused(sfw("commit", "box", "a"), "/bin/.wh.sh")
    sfw("exec", "box", "rm", "/bin/.wh.sh")
    # The image that it runs on needs no name any more.
    sfw("image", "rm", "bb")
    assert sfw("commit", "box", "a").returncode == 0
    assert sfw.sh("echo ran", "--image=a").stdout == "ran\n"


@pytest.mark.parametrize("seed", seeds(3))
def test_any_changes_survive_a_chain_of_commits(project, tmp_path, seed):
    chance = random.Random(seed)
    sfw_sandbox.import_image(busybox_layout(tmp_path / "layout", layer(*FILES)), "chain")
    steps = (
        "rm -rf {}",
        "mkdir -p {}",
        "echo $$ >>{}",
        "mv {} {}",
        "ln -s {} {}",
        "chmod 750 {}",
        "chown 5 {}",
        "cp -a {} {}",
    )
    names = ("d", "f", "n", "d/a", "d/b", "d/n", "n/a", "f/d")
    seen = None
    for _ in range(3):
        script = [chance.choice(steps).format(*chance.sample(names, 2)) for _ in range(12)]
        with sfw_sandbox.Sandbox(Config(image="chain", cwd=False)) as box:
            assert seen in (None, box.run(["sh", "-c", LOOK]).stdout)
            box.run(["sh", "-c", "; ".join(script)], workdir="/srv")
            seen = box.run(["sh", "-c", LOOK]).stdout
            box.commit("chain")
    assert sfw_sandbox.run(["sh", "-c", LOOK], Config(image="chain", cwd=False)).stdout == seen
