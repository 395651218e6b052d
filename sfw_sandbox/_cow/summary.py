"""Sorting a change set for a reader: what could run later or hide, the bulk, and the rest."""

import os
import re
from typing import Any

from .._sys import paths
from .changeset import VERBS, Change, ChangeSet, Node, is_directory

# Both patterns are for a path with a slash in front, which is far quicker to search.
_BULK = re.compile(
    r"/(?:node_modules|bower_components|\.?venv|site-packages|__pycache__|\.tox|\.nox"
    r"|\.(?:mypy|pytest|ruff)_cache|\.next|\.nuxt|\.svelte-kit|\.gradle|target/(?:debug|release)"
    r"|\.git)(?=/|$)"
)
_OUTWARD, _PROTECTED, _EXECUTABLE = "link out of the project", "protected", "executable"
_BY_NAME = {
    "git hook or setting": r"\.git/(.*/)?(hooks/.*|config(\.worktree)?|info/\w+|commondir)|\.git"
    r"|\.git(attributes|modules|ignore)|\.(husky|githooks)/.*|\.pre-commit-config\.ya?ml"
    r"|\.?lefthook\.ya?ml|\.lfsconfig",
    "CI file": r"\.(github|gitea|forgejo|circleci|buildkite|woodpecker|ci)/.*|jenkinsfile"
    r"|(\.gitlab-ci|\.travis|\.drone|azure-pipelines|bitbucket-pipelines|action)\.ya?ml",
    "editor or agent setting": r"\.(vscode|idea|zed|devcontainer|cursor|claude|codex|gemini)/.*"
    r"|[^/]*\.code-workspace|\.(exrc|n?vimrc|nvim\.lua|dir-locals\.el|editorconfig|cursorrules)"
    r"|\.(mcp|devcontainer)\.json|(agents|claude|gemini)\.md",
    "shell setting": r"\.(envrc|env(\.[^/]*)?|(ba|z|k|c)shrc|(bash_|z)?(profile|login)|zshenv)"
    r"|\.(tool-versions|python-version|nvmrc|gdbinit|lldbinit)|\.?mise\.toml|(shell|flake)\.nix",
    "build file": r"(gnu)?makefile|justfile|rakefile|gemfile|taskfile\.ya?ml|cmakelists\.txt"
    r"|(docker|container)file[^/]*|(docker-)?compose\.ya?ml|meson\.build|configure(\.ac)?"
    r"|[^/]*\.(mk|cmake|gradle(\.kts)?|bzl|bazel|gyp|pth|csproj|gemspec|config\.[cm]?[jt]s)"
    r"|package(-lock)?\.json|pnpm-lock\.yaml|(yarn|uv|poetry|cargo|gemfile)\.lock|pom\.xml"
    r"|\.(npmrc|yarnrc(\.yml)?|pnpmfile\.cjs|eslintrc\.c?js)|\.(cargo|mvn|yarn)/.*|go\.(mod|work)"
    r"|(setup|conftest|noxfile|(site|user)customize)\.py|(pyproject|cargo|uv)\.toml|build\.rs"
    r"|setup\.cfg|(tox|pytest)\.ini|requirements[^/]*\.txt|composer\.json|rust-toolchain[^/]*",
}
# One search a path: each group is a kind, in the order above.
_NAMED = re.compile(
    "/(?:" + "|".join(f"(?P<k{n}>{p})" for n, p in enumerate(_BY_NAME.values())) + ")$",
    re.IGNORECASE | re.DOTALL,
)
_KINDS = {f"k{number}": kind for number, kind in enumerate(_BY_NAME)}
_ORDER = (_OUTWARD, *_BY_NAME, _EXECUTABLE, _PROTECTED)


def of(shown: ChangeSet, whole: ChangeSet) -> dict[str, Any]:
    links = {
        f"{whole.directory}/{change.path}": change.new
        for change in whole.changes
        if "link" in (change.new and change.new.type, change.old and change.old.type)
    }
    venvs = {os.path.dirname(c.path) for c in whole.changes if c.path.endswith("/pyvenv.cfg")}
    attention, other = [], []
    folded: dict[str, dict[str, Any]] = {}
    for change in shown.significant():
        bulk = _bulk_above(change, venvs)
        item = {"path": change.path, "change": change.verb}
        is_link = change.new is not None and change.new.type == "link"
        if change.new and is_link and _leads_out(whole.directory, change, links):
            attention.append(item | {"reason": _OUTWARD, "target": change.new.content})
        elif bulk:
            _count(folded, bulk, change)
        elif reason := _reason(change, whole):
            attention.append(item | {"reason": reason})
        else:
            other.append(item)
    attention.sort(key=lambda item: _ORDER.index(item["reason"]))
    return {"attention": attention, "folded": list(folded.values()), "other": other}


def _bulk_above(change: Change, venvs: set[str]) -> str | None:
    """The directory to fold a change into. Its name alone must not be a way to hide one."""
    is_file = not is_directory(change.new or change.old)
    for found in _BULK.finditer("/" + change.path):
        top = change.path[: found.end() - 1]
        if top.endswith("venv") and top not in venvs:
            continue  # Of one that was there before, site-packages is still folded.
        is_named = _NAMED.search("/" + (change.path if top.endswith(".git") else top))
        return None if is_named or (is_file and top == change.path) else top
    return None


def _is_executable(node: Node | None) -> bool:
    return node is not None and node.type == "file" and bool(node.mode & 0o111)


def _count(folded: dict[str, dict[str, Any]], top: str, change: Change) -> None:
    if top not in folded:
        folded[top] = {"path": top, **dict.fromkeys((*VERBS, "executables", "bytes"), 0)}
    folded[top][change.verb] += 1
    folded[top]["executables"] += _is_executable(change.new)
    folded[top]["bytes"] += change.new.size if change.new else 0


def _reason(change: Change, whole: ChangeSet) -> str | None:
    if named := _NAMED.search("/" + change.path):
        return _KINDS[str(named.lastgroup)]
    if _is_executable(change.new):
        return _EXECUTABLE
    return _PROTECTED if whole.guard_of(change.path) else None


def _leads_out(directory: str, change: Change, links: dict[str, Node | None]) -> bool:
    """As the project will be once the set is applied, since one link can lead through another."""

    def target_of(path: str) -> str | None:
        if path not in links:
            return paths.read_link(path)
        node = links[path]
        return node.content if node and node.type == "link" else None

    return not paths.within(paths.trace(f"{directory}/{change.path}", target_of)[0], directory)
