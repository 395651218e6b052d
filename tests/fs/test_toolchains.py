import os
import shutil
from pathlib import Path

import pytest
from harness import SYSTEM_PATH

# The installation's folder under the home, its folder on PATH, what marks it, and a secret nearby.
LAYOUTS = {
    "pyenv": (".pyenv", "shims", ["libexec/pyenv", "versions/3.12/x"], "../.netrc"),
    "uv": (
        ".local/share/uv/python/cpython",
        "bin",
        ["lib/python3.12/os.py"],
        "../../credentials/a",
    ),
    "conda": ("miniconda", "condabin", ["conda-meta/history", "lib/x"], ".condarc"),
    "nvm": (".nvm/versions/node/v20", "bin", ["bin/node", "include/node/x"], "etc/npmrc"),
    "go": ("sdk/go", "bin", ["bin/go", "src/runtime/x"], "../notes"),
    "java": (".sdkman/candidates/java/17", "bin", ["bin/java", "release"], "../../../etc/config"),
    "maven": ("maven", "bin", ["bin/m2.conf", "boot/x", "conf/other"], "conf/settings.xml"),
    "unknown": ("tools", "bin", ["lib/x"], "notes"),
}


def program(sfw, path, script="echo works"):
    return sfw.write(sfw.home / path, f"#!/bin/sh\n{script}\n", 0o755)


def on_path(*folders):
    return {"PATH": ":".join([*map(str, folders), SYSTEM_PATH])}


def venv(sfw, folder, python="/usr/bin/python3"):
    assert sfw.host(python, "-m", "venv", "--without-pip", folder).returncode == 0
    (packages,) = Path(folder).glob("lib/*/site-packages")
    (packages / "installed.py").write_text("print('works')")
    return Path(folder)


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_installation_is_mounted_without_its_secrets(own_sfw, name):
    root, folder, markers, secret = LAYOUTS[name]
    root = own_sfw.home / root
    files = [own_sfw.write(root / marker) for marker in markers]
    secret = own_sfw.write(root / secret, "secret").resolve()
    program(own_sfw, root / folder / "tool", f"cat {' '.join(map(str, files))} && echo works")
    env = on_path(root / folder)
    assert own_sfw.sh(f"tool; cat {secret}", env=env).stdout == "works\n"
    assert own_sfw.sh("tool", "--no-toolchains", env=env).returncode == 127


def test_local_bin_brings_what_it_links_to_and_nothing_else(sfw):
    tool = venv(sfw, sfw.home / ".local/pipx/venvs/tool")
    sfw.write(tool / "bin/tool", f"#!{tool}/bin/python\nimport installed", 0o755)
    local = sfw.folder(sfw.home / ".local/bin")
    (local / "tool").symlink_to(tool / "bin/tool")
    (local / "script").symlink_to(program(sfw, "dotfiles/script"))
    secrets = [sfw.write(sfw.home / name, "secret") for name in (".local/share/a", "dotfiles/a")]
    done = sfw.sh(f"tool; script; cat {secrets[0]} {secrets[1]}", env=on_path(local))
    assert done.stdout == "works\nworks\n"


def test_a_broad_folder_on_path_is_never_mounted(own_sfw):
    own_sfw.folder(own_sfw.home / ".local")
    broad = [own_sfw.home, own_sfw.home / ".local", own_sfw.folder(own_sfw.home / ".ssh"), "/"]
    assert own_sfw.mounts(env=on_path(*broad)) == own_sfw.mounts()


def test_cargos_and_gos_caches_come_without_credentials(own_sfw):
    home = own_sfw.home
    for name in ("cargo", "rustup", "go"):
        program(own_sfw, f".cargo/bin/{name}")
    for name in (".cargo/registry/a", ".rustup/a", "go/pkg/mod/a"):
        own_sfw.write(home / name, "x")
    own_sfw.write(home / ".cargo/credentials.toml", "secret")
    script = "cat $CARGO_HOME/registry/a $RUSTUP_HOME/a $GOMODCACHE/a $CARGO_HOME/cred*"
    assert own_sfw.sh(script, env=on_path(home / ".cargo/bin")).stdout == "xxx"


def test_a_project_venv_works_through_every_link(sfw):
    (sfw.home / "pythons").mkdir()
    (sfw.home / "pythons/python3").symlink_to("/usr/bin/python3")
    (sfw.home / "current").symlink_to("pythons")
    venv(sfw, sfw.project / ".venv", sfw.home / "current/python3")
    assert sfw("run", ".venv/bin/python", "-c", "import installed").stdout == "works\n"


def test_an_active_venv_outside_the_project(sfw):
    active = venv(sfw, sfw.home / "envs/one")
    env = on_path(active / "bin") | {"VIRTUAL_ENV": str(active)}
    done = sfw.sh("python -c 'import installed'; echo $VIRTUAL_ENV", env=env)
    assert done.stdout == f"works\n{active}\n"


@pytest.mark.parametrize("trick", ["home", "python", "venv", "lib", "path", "git", "worktree"])
def test_the_project_cannot_pull_in_a_host_path(own_sfw, trick):
    private = own_sfw.home / "private"
    program(own_sfw, "private/bin/python")
    own_sfw.write(private / "HEAD", "secret")
    own_sfw.folder(private / "objects")
    bin_folder = own_sfw.folder(".venv/bin")
    config = own_sfw.write(".venv/pyvenv.cfg", f"home = {private}/bin" if trick == "home" else "")
    if trick == "python":
        (bin_folder / "python").symlink_to(private / "bin/python")
    elif trick == "venv":
        shutil.rmtree(config.parent)
        config.parent.symlink_to(private)
    elif trick == "lib":
        own_sfw.write(".venv/other")
        (config.parent / "lib").symlink_to(private)
    elif trick == "path":
        bin_folder.rmdir()
        bin_folder.symlink_to(private / "bin")
    elif trick == "git":
        own_sfw.write(".git", f"gitdir: {private}")
    elif trick == "worktree":
        own_sfw.write(".git", "gitdir: fake")
        for name, text in {"HEAD": "", "gitdir": "../.git", "commondir": str(private)}.items():
            own_sfw.write(f"fake/{name}", text)
    for flags in ([], ["--no-cwd"]):
        mounts = own_sfw.mounts(*flags, env=on_path(bin_folder))
        assert not [path for path in mounts if path.startswith(str(private))]


def test_a_runsc_in_the_project_is_never_executed(own_sfw):
    fake = own_sfw.write("bin/runsc", f"#!/bin/sh\ntouch {own_sfw.base}/ran", 0o755)
    own_sfw("run", "true", env={"PATH": str(fake.parent), "SFW_SANDBOX_RUNSC": ""})
    assert not (own_sfw.base / "ran").exists()
    own_sfw("run", "true", env={"SFW_SANDBOX_RUNSC": str(fake)})
    assert (own_sfw.base / "ran").exists()


def test_the_project_cannot_choose_a_runsc_by_a_link_on_the_way(own_sfw):
    fake = program(own_sfw, "elsewhere/runsc", f"touch {own_sfw.base}/ran")
    (own_sfw.project / "bin").symlink_to(fake.parent)
    (own_sfw.home / "bin").symlink_to(own_sfw.project / "bin")
    for directory, is_run in ((own_sfw.home / "bin", False), (fake.parent, True)):
        own_sfw("run", "true", env={"PATH": str(directory), "SFW_SANDBOX_RUNSC": ""})
        assert (own_sfw.base / "ran").exists() == is_run


def test_git_in_a_repository_a_worktree_and_a_subfolder(sfw):
    sfw.write("sub/a")
    commit = "git -c user.name=Test -c user.email=test@example.com commit -qm first"
    assert (
        sfw.bash(f"git init -q && git add . && {commit} && git worktree add -q ../other").returncode
        == 0
    )
    for cwd in (sfw.project, sfw.home / "other"):
        sfw.write(cwd / "new")
        assert sfw("run", "git", "status", "-s", cwd=cwd).stdout == "?? new\n"
    (hint,) = sfw.report("git", "status", cwd=sfw.project / "sub")["hints"]
    assert hint.endswith("--repo")
    assert sfw("run", "--ro", sfw.project, "git", "status", cwd=sfw.project / "sub").returncode == 0


def test_opt_packages_and_hosted_tool_caches(own_sfw):
    own_sfw.write(
        "script",
        """
        mount -t tmpfs tmpfs /opt && cd /opt || exit
        mkdir -p app/bin app/data cache/tool/1.0/x64/bin cache/tool/1.0/x64/data other
        echo works | tee app/data/a cache/tool/1.0/x64/data/a other/a >/dev/null
        echo 'cat "${0%/bin/*}/data/a"' | tee app/bin/one cache/tool/1.0/x64/bin/two >/dev/null
        chmod +x app/bin/one cache/tool/1.0/x64/bin/two
        cd "$OLDPWD"
        PATH=/opt/app/bin:/opt/cache/tool/1.0/x64/bin:$PATH
        sfw-sandbox run sh -c 'one; two; cat /opt/other/a'
        """,
    )
    assert own_sfw.bash("unshare -Urm bash script").stdout == "works\nworks\n"


def test_python_that_is_reached_through_dots(own_sfw):
    python = os.path.relpath(own_sfw.python, own_sfw.project)
    code = "import pandas\ndef main(): return 1"
    script = f"import sfw_sandbox as s; print(s.run_code({code!r}).value)"
    assert own_sfw.host(python, "-c", script).stdout == "1\n"
    path = f"{own_sfw.project}/{os.path.dirname(python)}:/usr/bin"
    assert own_sfw("code", "-", input=code, env={"PATH": path}).stdout == "1\n"


def test_cargos_cache_comes_without_the_token_of_its_index(own_sfw):
    address = '{"dl": "https://example.com/Zk3q9XvT1canary7LmP0aB4/acme"}'
    path = own_sfw.write("../.cargo/registry/index/acme-1/config.json", address)
    own_sfw.write("../tools/cargo", "", 0o755)
    env = {"PATH": f"{own_sfw.home}/tools:{own_sfw.env['PATH']}"}
    assert "example.com/REDACTED/acme" in own_sfw("run", "cat", path, env=env).stdout
    assert own_sfw("run", "--show", path, "cat", path, env=env).stdout == address


def test_condas_variables_and_tokens_stay_out_in_every_environment(own_sfw):
    root = own_sfw.home / "conda"
    url = "https://example.com/t/canary/channel/a.conda"
    files = {
        "conda-meta/history": "# cmd: conda install -c https://example.com/channel works",
        "pkgs/urls.txt": url,
        "pkgs/a/info/repodata_record.json": url,
        "condarc.d/a.yml": "canary",
        "envs/a/conda-meta/history": f"# cmd: conda install {url}",
        "envs/a/conda-meta/state": '{"env_vars": {"DB": "canary"}}',
        "envs/a/conda-meta/a.json": f'{{"url": "{url}"}}',
        "envs/a/etc/conda/activate.d/own.sh": "export DB=canary",
        "envs/a/etc/conda/activate.d/package.sh": "export WHAT=works",
        "envs/a/conda-meta/b.json": '{"files": ["etc/conda/activate.d/package.sh"]}',
        "envs/a/etc/npmrc": "canary",
        "envs/a/pip.conf": "canary",
    }
    for name, text in files.items():
        own_sfw.write(root / name, text + "\n")
    script, env = f"grep -rhoE 'canary|works' {root}", on_path(own_sfw.folder(root / "bin"))
    assert own_sfw.sh(script, env=env).stdout == "works\nworks\n"
    state = root / "envs/a/conda-meta/state"
    assert own_sfw.sh(script, "--ro", state, env=env).stdout.count("canary") == 1


@pytest.mark.parametrize("umask", ["022", "077"])
def test_owner_only_files_on_path_stay_out_and_programs_still_run(own_sfw, umask):
    done = own_sfw.bash(
        f"""umask {umask}; mkdir ~/bin ~/dotfiles; cd ~/bin; PATH=~/bin:$PATH
        echo 'echo works' >lib.sh; printf '#!/bin/sh\\n. ~+/lib.sh' | sed "s,~+,$PWD," >tool
        chmod +x tool; cp /bin/echo compiled; chmod 700 compiled
        echo canary >notes; chmod 600 notes; echo K=canary >.env.local
        printf '#!/bin/sh\\nAPI_TOKEN=canary' | tee deploy >../dotfiles/a; ln -s ../dotfiles/a a
        chmod 700 deploy a; cd - >/dev/null
        sfw-sandbox run sh -c "tool; compiled works; grep -Rsh canary $HOME/bin"
        sfw-sandbox run --ro ~/bin/notes cat ~/bin/notes"""
    )
    assert done.stdout == "works\nworks\ncanary\n"


def test_a_venvs_activation_script_stays_until_a_token_is_added(own_sfw):
    script = venv(own_sfw, own_sfw.home / "venv") / "bin/activate"
    assert str(script) not in own_sfw.mounts(env=on_path(script.parent))
    script.write_text(script.read_text() + "export API_KEY=canary\n")
    assert "canary" not in own_sfw("run", "cat", script, env=on_path(script.parent)).stdout
