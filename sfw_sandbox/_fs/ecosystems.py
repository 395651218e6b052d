"""All that the launcher knows about language ecosystems. To support another, add a row."""

from __future__ import annotations

from .._config.value import Value


class Installation(Value):
    """A kind of directory that holds a toolchain.

    markers: paths that must all exist in it; one `*` may end a directory's name.
    parts: the only entries to mount, where people keep other things beside them.
    """

    name: str
    markers: tuple[str, ...]
    parts: tuple[str, ...] = ()


class Companion(Value):
    """A directory that `program` needs, outside its installation.

    `variable` names it, or else it is at `default` under the home directory; inside, the variable
    points to it. A cache is mounted only without a network, since with one it must be writable.

    markers: it is mounted only for a project with one of these, and then `program` may be absent.
    is_written: its tool writes there even to read, so it gets a layer that goes with the sandbox.
    """

    program: str
    variable: str
    default: str
    parts: tuple[str, ...] = ("",)
    is_cache: bool = False
    # A variable that moves the start of `default`: see `MOVED_BY`.
    parent_variable: str = ""
    markers: tuple[str, ...] = ()
    is_written: bool = False
    # What else the tool must be told when it is mounted.
    variables: dict[str, str] = {}


class Redirect(Value):
    """In a project with one of `markers`, `variables` move what a tool would write at `default`.

    is_read: later commands read that file, so one that exists is copied to the new place.
    """

    markers: tuple[str, ...]
    default: str
    variables: dict[str, str]
    is_read: bool = False


PREFIX_PARTS = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "man", "ssl")
_VENV_PARTS = (*PREFIX_PARTS, "pyvenv.cfg", ".gitignore", "CACHEDIR.TAG", ".lock")

VENV = Installation("Python venv", ("pyvenv.cfg", "bin"), _VENV_PARTS)
INSTALLATIONS = (
    VENV,
    Installation("conda", ("conda-meta/history",)),
    Installation("pyenv", ("libexec/pyenv", "versions")),
    Installation("rbenv", ("libexec/rbenv", "versions")),
    Installation("version manager", ("shims", "versions"), ("shims", "versions", "version")),
    Installation("version manager", ("shims", "installs")),
    Installation("Volta", ("bin/volta-shim",)),
    Installation("Python", ("bin", "lib/python3*/os.py"), PREFIX_PARTS),
    Installation("Node.js", ("bin/node", "include/node"), PREFIX_PARTS),
    Installation("npm packages", ("bin", "lib/node_modules"), PREFIX_PARTS),
    Installation("Go", ("bin/go", "src/runtime")),
    Installation("Java", ("bin/java", "release")),
    Installation("Maven", ("bin/m2.conf", "boot")),
    Installation("Gradle", ("bin/gradle", "lib/gradle-launcher*"), ("bin", "lib")),
    Installation("Rust", ("bin/rustc", "lib/rustlib"), PREFIX_PARTS),
    Installation("Homebrew", ("Cellar", "bin"), (*PREFIX_PARTS, "Cellar", "opt")),
)

# Directories whose contents refer to each other and are public by design, so they are mounted
# whole.
STORES = ("/nix/store", "/gnu/store")

MOVED_BY = {"GOPATH": "go", "XDG_CACHE_HOME": ".cache", "XDG_DATA_HOME": ".local/share"}
_NODE, _YARN, _MAVEN = ("package.json",), (".pnp.cjs",), ("pom.xml",)
_GRADLE = ("build.gradle", "build.gradle.kts", "settings.gradle", "settings.gradle.kts")
# Maven ignores what came from a mirror that is not in its settings, and those stay outside.
_ANY_MIRROR = {"MAVEN_OPTS": "-Daether.enhancedLocalRepository.trackingFilename=_sandbox"}
PNPM = Companion(
    "pnpm", "PNPM_HOME", ".local/share/pnpm", ("store",), True, "XDG_DATA_HOME", _NODE, True
)
POETRY = Companion("poetry", "POETRY_CACHE_DIR", ".cache/pypoetry", (), False, "XDG_CACHE_HOME")
# fmt: off
COMPANIONS = (
    Companion("rustup", "RUSTUP_HOME", ".rustup"),
    Companion("cargo", "CARGO_HOME", ".cargo", ("registry", "git"), is_cache=True),
    Companion("go", "GOMODCACHE", "go/pkg/mod", is_cache=True, parent_variable="GOPATH"),
    Companion("pyenv", "PYENV_ROOT", ".pyenv"),
    Companion("rbenv", "RBENV_ROOT", ".rbenv"),
    Companion("asdf", "ASDF_DATA_DIR", ".asdf"),
    Companion("volta", "VOLTA_HOME", ".volta"),
    Companion("python3", "PYTHONUSERBASE", ".local", ("lib/python3*",)),
    PNPM,
    PNPM.replace(variable="", default=".cache/pnpm", parts=("",), parent_variable="XDG_CACHE_HOME"),
    # The versions of pnpm, Yarn and npm that projects pin.
    PNPM.replace(parts=(".tools",), is_cache=False),
    Companion(
        "corepack", "COREPACK_HOME", ".cache/node/corepack", parent_variable="XDG_CACHE_HOME",
        markers=_NODE, is_written=True,
    ),
    # Yarn runs packages straight from its cache, which has two usual places.
    Companion(
        "yarn", "YARN_GLOBAL_FOLDER", ".yarn/berry", ("cache",), markers=_YARN, is_written=True
    ),
    Companion(
        "yarn", "YARN_GLOBAL_FOLDER", ".local/share/yarn/berry", ("cache",),
        parent_variable="XDG_DATA_HOME", markers=_YARN, is_written=True,
    ),
    Companion(
        "mvn", "", ".m2", ("repository",), is_cache=True, markers=_MAVEN, is_written=True,
        variables=_ANY_MIRROR,
    ),
    Companion("mvn", "MAVEN_USER_HOME", ".m2", ("wrapper/dists",), markers=_MAVEN, is_written=True),
    Companion(
        "gradle", "GRADLE_USER_HOME", ".gradle", ("caches/modules-2",), is_cache=True,
        markers=_GRADLE, is_written=True,
    ),
    Companion(
        "gradle", "GRADLE_USER_HOME", ".gradle", ("wrapper/dists", "jdks"), markers=_GRADLE,
        is_written=True,
    ),
)
# fmt: on
# Where tools install programs in the home.
HOME_PROGRAMS = (".local/bin", "bin", ".cargo/bin", "go/bin", ".bun/bin", ".deno/bin")
# Directories there that tools fill with copies, and that nobody moves work into.
TOOLS_IN_HOME = (".cache", ".npm", ".local", ".cargo", ".rustup", ".m2", ".gradle", ".yarn", ".bun")
# In a project that can be written, what is installed must not be left in a home that goes.
INTO_PROJECT = {
    "package.json": {"YARN_ENABLE_GLOBAL_CACHE": "false"},
    "pyproject.toml": {"POETRY_VIRTUALENVS_IN_PROJECT": "true", "UV_LINK_MODE": "copy"},
}

# Variables that name an installation: it is mounted and the variable is passed.
LOCATORS = ("VIRTUAL_ENV", "CONDA_PREFIX", "GOROOT", "JAVA_HOME", "MAVEN_HOME")
# Variables that choose among installed versions.
SELECTORS = (
    *("PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN", "GOTOOLCHAIN", "CONDA_DEFAULT_ENV"),
)
PROJECT_VENVS = (".venv", "venv", "env")

# Files in an installation that are for its user's settings, and so for tokens. Where they can be
# left out by mounting their neighbours one by one, that spares a mask.
SECRETS = (
    *(".condarc", "condarc", "condarc.d/*", ".mambarc", "pip.conf", ".npmrc", "etc/npmrc", ".env"),
    *("conf/settings.xml", "conf/management/jmxremote.password", "etc/gemrc"),
)
# Files that it needs, and to which people add tokens all the same.
MAY_HOLD_SECRETS = (
    *("bin/activate", "bin/activate.fish", "bin/activate.csh", "bin/postactivate", "go.env"),
    *(".git/config", "lib/node_modules/npm/npmrc", "lib/R/etc/Renviron.site", "vars"),
    # Where the caches of cargo and Go note the addresses that they were filled from.
    *("index/*/config.json", "db/*/FETCH_HEAD", "cache/vcs/*/config"),
)
# Where conda keeps an environment's variables, and the URLs of its channels.
CONDA_FILES = (
    *("conda-meta/state", "conda-meta/history", "pkgs/urls.txt", "pkgs/urls"),
    *("etc/conda/activate.d/*", "etc/conda/deactivate.d/*", "etc/conda/env_vars.d/*"),
)
# Where an installation holds others.
NESTED = ("envs/*", "versions/*", "installs/*/*", "tools/image/*/*")

_PYTHON = (
    *("pyproject.toml", "pytest.ini", "setup.cfg", "setup.py", "tox.ini", "requirements.txt"),
    *("conftest.py", "tests", "test", "test_*"),
)
_CACHE = "~/.cache"
REDIRECTS = (
    Redirect(("Cargo.toml",), "target", {"CARGO_TARGET_DIR": "/tmp/target"}),
    # `-o cache_dir` would be an error without the cache plugin, but pytest keeps its cache in tox's
    # directory if it is told of one. The filter is for a project that names its own place.
    Redirect(
        _PYTHON,
        ".pytest_cache",
        {
            "TOX_ENV_DIR": _CACHE + "/pytest",
            "PYTEST_ADDOPTS": "-W ignore::pytest.PytestCacheWarning",
        },
    ),
    Redirect(_GRADLE, ".gradle", {"GRADLE_OPTS": "-Dorg.gradle.projectcachedir=/tmp/.gradle"}),
    Redirect(_PYTHON, ".coverage", {"COVERAGE_FILE": "/tmp/.coverage"}, is_read=True),
    Redirect(_PYTHON, ".mypy_cache", {"MYPY_CACHE_DIR": _CACHE + "/mypy"}),
    Redirect(_PYTHON, ".ruff_cache", {"RUFF_CACHE_DIR": _CACHE + "/ruff"}),
)

# With `--cache`: in any project, then in a read-only one and in a copy-on-write one.
KEPT = {"UV_LINK_MODE": "copy", "npm_config_prefix": "~/.local"}
KEPT_REDIRECTS = {"CARGO_TARGET_DIR": _CACHE + "/cargo-target"}
KEPT_BESIDE_COW = {"CARGO_BUILD_BUILD_DIR": _CACHE + "/cargo-build"}
# Without --cow, edits on the host raise no event inside, so a dev server's watcher must poll.
POLLING = {
    "CHOKIDAR_USEPOLLING": "true",
    "WATCHPACK_POLLING": "true",
    "WATCHFILES_FORCE_POLLING": "true",
    "TSC_WATCHFILE": "DynamicPriorityPolling",
    "TSC_WATCHDIRECTORY": "RecursiveDirectoryUsingDynamicPriorityPolling",
}
