import pytest
from harness import assert_refused

import sfw_sandbox as sfw
from sfw_sandbox._cli.profiled import with_profile
from sfw_sandbox._config.config import config_from
from sfw_sandbox._config.options import Options

PROFILES = ".config/sfw-sandbox/profiles"


@pytest.fixture
def stored(project, monkeypatch):
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    path = project.parent / PROFILES / "p.toml"
    path.parent.mkdir(parents=True)
    return path


def test_save_use_list_complete_and_remove(own_sfw):
    saved = own_sfw("profile", "save", "npm", "--cow", "-t", "9", "-e", "TOKEN=hunter2")
    assert "the value of TOKEN was not saved" in saved.stderr
    assert "hunter2" not in (own_sfw.home / PROFILES / "npm.toml").read_text()
    (listed,) = own_sfw.json("profile", "list", "--json")
    assert listed["options"] == {"cow": True, "env": ["TOKEN"], "timeout": "9"}
    assert own_sfw("profile", "show", "npm").stdout.endswith("--cow --env TOKEN --timeout 9\n")
    words = {"_SFW_SANDBOX_COMPLETE": "bash_complete", "COMP_WORDS": "s run --profile n"}
    assert own_sfw(env=words | {"COMP_CWORD": "3"}).stdout == "plain,npm\n"
    assert own_sfw.sh("touch a; echo $TOKEN", "--profile=npm", env={"TOKEN": "t"}).stdout == "t\n"
    # The same words again, which now skip the parser.
    own_sfw("profile", "save", "npm", "-t", "9")
    assert "Read-only" in own_sfw.sh("touch a", "--profile=npm").stderr
    own_sfw("profile", "rm", "npm")
    assert_refused(own_sfw("run", "true", env={"SFW_SANDBOX_PROFILE": "npm"}), "npm.toml")


def test_a_flag_beats_a_variable_which_beats_the_profile(stored, monkeypatch):
    stored.write_text('timeout = 1\ntmp-mib = 1\ncpu-time = 1\nallow-net = ["a"]\ncow = true')
    monkeypatch.setenv("SFW_SANDBOX_TIMEOUT", "2s")
    monkeypatch.setenv("SFW_SANDBOX_TMP_MIB", "2")
    flags = Options(profile="p", timeout="3", allow_net=("b",), cow=False)
    config = config_from(with_profile(flags))
    assert (config.limits.timeout, config.limits.tmp_mib, config.limits.cpu_time) == (3, 2, 1)
    assert (config.allow_net, config.cow) == (("a", "b"), False)
    assert config_from(with_profile(Options(profile="p", network="host"))).allow_net == ()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_people_save_it(stored, encoding):
    stored.write_bytes('# é\r\nhide = ["é"]\r\npublish = [80]\r\nno-cwd = true'.encode(encoding))
    assert sfw.Config.from_profile("p") == sfw.Config(hide=["é"], publish=[80], cwd=False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("alow-net = []", "'alow-net'; did you mean allow-net"),
        ("detach = true", "unknown key 'detach'"),
        ('cow = "false"', "cow must be true or false"),
        ('ro = "a"', "ro must be a list"),
        ("timeout = true", "timeout must be one"),
        ('timeout = "soon"', "timeout: invalid"),
        ('allow-net = ["https://a"]', "allow-net: invalid"),
        ("publish = [70000]", "publish: invalid"),
        ("version = 3", "upgrade"),
        ("cow = ", "not valid TOML"),
        ("a = " + "[" * 9000, "not valid TOML"),
        ("a." * 30000 + "a = 1", "more than 32 parts"),
        ("[" + '"a" . ' * 9000 + "a]", "more than 32 parts"),
        ("#" * 70000, "64 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_names_the_file_and_the_key(stored, text, words):
    stored.write_text(text)
    with pytest.raises(sfw.SandboxError, match=f"{stored}.*{words}"):
        with_profile(Options(profile="p"))


def test_dots_in_a_value_are_no_key(stored):
    stored.write_text(f"hide = ['{'a.' * 40}'] # {'b.' * 40}\nshow = [\"{'c.' * 40}\"]")
    assert sfw.Config.from_profile("p") == sfw.Config(hide=["a." * 40], show=["c." * 40])


def test_one_that_the_project_or_another_user_could_have_written(stored, project, monkeypatch):
    stored.write_text("cow = true")
    assert sfw.Config.from_profile("p").cow
    stored.chmod(0o666)
    with pytest.raises(sfw.SandboxError, match="another user"):
        sfw.Config.from_profile("p")
    stored.chmod(0o600)
    stored.rename(project / "p.toml")
    stored.symlink_to(project / "p.toml")
    with pytest.raises(sfw.SandboxError, match="in the project"):
        sfw.Config.from_profile("p")


def test_the_sandbox_cannot_write_one(own_sfw):
    planting = f"cd {own_sfw.home}; mkdir -p {PROFILES}; touch {PROFILES}/p.toml .config/other"
    own_sfw.sh(f"mv {own_sfw.home}/.config {own_sfw.home}/moved; {planting}", "--rw", own_sfw.home)
    assert (own_sfw.home / ".config/other").exists()
    assert not list((own_sfw.home / PROFILES).iterdir())
    assert_refused(own_sfw("run", "--rw", own_sfw.home / PROFILES, "true"), "write a profile")
    linked = own_sfw.write("dotfile.toml", "cow = true")
    (own_sfw.home / PROFILES / "p.toml").symlink_to(linked)
    own_sfw.sh("echo >dotfile.toml; rm dotfile.toml; touch other", "--rw=.")
    assert (linked.read_text(), (own_sfw.project / "other").exists()) == ("cow = true", True)


def test_nor_replace_a_link_on_the_way_to_one(own_sfw):
    (own_sfw.home / ".config").symlink_to(own_sfw.folder(own_sfw.base / "dotfiles"))
    writing = ["run", "--rw", own_sfw.home, "true"]
    assert "warning" in own_sfw(*writing).stderr
    own_sfw("profile", "save", "p", "--cow")
    assert_refused(own_sfw(*writing), "behind the link")


@pytest.mark.parametrize("here", [".", "./", "../project"])
def test_a_flag_replaces_what_it_would_clash_with(stored, here):
    stored.write_text("cow = true\npublish = [80, 81]\nro = ['.']")
    config = config_from(with_profile(Options(profile="p", rw=(here,), publish=("80:8080",))))
    assert config.mounts == (sfw.Mount(here, writable=True),)
    assert (config.cow, config.publish) == (False, ("81", "80:8080"))


def test_a_dry_run_shows_each_chosen_option_and_no_value(own_sfw):
    flags = ["--dry-run", "--cow", "-e", "A=hunter2", "--kill-after=5", "--clipboard"]
    chosen = {"cow": True, "env": ["A"], "kill-after": 5, "clipboard": True}
    assert own_sfw.json("run", "--json", *flags)["options"] == chosen
    assert "--env A --cow --kill-after 5.0 --clipboard\n" in own_sfw("run", *flags).stdout
