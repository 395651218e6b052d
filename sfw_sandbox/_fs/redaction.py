"""A settings file without its credentials, and otherwise as it was.

Each syntax has a scanner that finds names and values; `credentials` judges them. A setting that is
a credential is dropped, or left empty where dropping it would change the file's structure. The
files are hostile, so no pattern here may look at the same text more than a few times.
"""

import codecs
import html
import json
import re
from collections.abc import Callable

from . import secretnames
from .credentials import is_credential, names_credential, scrub

_ENCODINGS = (
    *((codecs.BOM_UTF32_LE, "utf-32-le"), (codecs.BOM_UTF32_BE, "utf-32-be")),
    *((codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")),
    *((codecs.BOM_UTF8, "utf-8"), (b"", "utf-8")),
)
_EMPTY = {"json": b"{}\n", "conda": b"{}\n"}
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


def without_credentials(path: str, content: bytes) -> bytes:
    """Goes by the file's name. A file that may hold some and cannot be understood comes back empty.

    Text that is saved in a way that its tool would reject is scanned all the same.
    """
    if not secretnames.may_hold_credentials(content):
        return content
    syntax = secretnames.syntax_of(path) or "ini"
    mark, encoding = next(pair for pair in _ENCODINGS if content.startswith(pair[0]))
    errors = "surrogateescape" if encoding == "utf-8" else "strict"
    try:
        text = content[len(mark) :].decode(encoding, errors)
        if "\0" in text:
            raise ValueError("not text")
        return mark + _SCANNERS[syntax](text).encode(encoding, errors)
    except ValueError:
        return _EMPTY.get(syntax, b"")


def _unquoted(value: str) -> str:
    """Without the quotes, or else without a comment at the end."""
    value = value.strip()
    if value[:1] in ("'", '"') and (end := value.rfind(value[0])):
        return value[1:end]
    return value.partition(" #")[0]


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


_ASSIGNMENT = re.compile(r"([^=]*)=[ \t]*(.*)", re.DOTALL)
_PAIR = re.compile(r"""("[^"]*"|[^\s=:]+)[ \t]*[=:]?[ \t]*(.*)""", re.DOTALL)
_BUNDLER_HOST = re.compile(r"BUNDLE_(?!(?:BUILD|LOCAL|MIRROR|GEM)__)(?:\S*__|LOCALHOST)")


def _is_secret(name: str, value: str) -> bool:
    name = name.strip().strip("\"'")
    # Bundler keeps a server's login under the server's name.
    if name.lower().endswith("extraheader") or _BUNDLER_HOST.match(name):
        name = "password"
    return is_credential(name, value)


def _comment(text: str) -> str:
    """A setting that was commented out may have spaces in its value."""
    body = text.lstrip("#;!/ \t")
    name, has_value, value = body.partition("=" if "=" in body else ": ")
    name = name.removeprefix("export ").strip()
    is_setting = has_value and " " not in name and ("=" in body or len(value.split()) == 1)
    if is_setting and _is_secret(name, _unquoted(value)):
        return text[: len(text) - len(body)].rstrip() + text[len(text.rstrip("\r\n")) :]
    if len(words := body.split()) == 2 and words[1][0] in "\"'":  # As in `.yarnrc`.
        return "" if _is_secret(words[0], _unquoted(words[1])) else scrub(text)
    return scrub(text, name if is_setting else "")


def _setting(entry: str, pattern: re.Pattern[str]) -> str:
    found = pattern.match(entry, _indent(entry)) or _PAIR.match(entry, _indent(entry))
    if not found:
        return scrub(entry)
    name, value = found.groups()
    if _is_secret(name, _unquoted(value)):
        return ""
    value, has_comment, comment = value.partition(" #")
    return _scrub_name(entry[: found.start(2)]) + scrub(value, name) + has_comment + scrub(comment)


def _scrub_name(text: str) -> str:
    """A name can be a URL, and npm's and Yarn's have no scheme."""
    start = len(text) - len(text.lstrip(" \t\"'"))
    if text.startswith("//", start):
        return text[:start] + scrub("https:" + text[start:]).removeprefix("https:")
    return scrub(text)


def _npm(text: str) -> str:
    """One setting a line: `name=value`, or Yarn's `name value`."""

    def line(found: re.Match[str]) -> str:
        words = found[0].split(None, 2)
        if not words or words[0][0] in "#;":
            return _comment(found[0])
        is_yarn = len(words) > 1 and "=" not in words[0] and words[1][0] != "="
        return _setting(found[0], _SPACED if is_yarn else _ASSIGNMENT)

    return _LINE.sub(line, text)


_SPACED = re.compile(r"(\S+)[ \t]+(.*)", re.DOTALL)


def _ini(text: str) -> str:
    """A value goes on in the lines that are indented further."""
    kept, dropped_at = [], None
    for line in _LINE.findall(text):
        if not line.strip() or line.lstrip()[0] in "#;":
            kept.append(_comment(line))
        elif dropped_at is None or _indent(line) <= dropped_at:
            pair = _PAIR.match(line.strip())
            is_open = pair and not pair[2] and names_credential(pair[1]) and line[0] != "["
            is_url = bool(pair and pair[2].startswith("//"))
            kept.append(scrub(line) if is_url else _setting(line, _PAIR))
            dropped_at = _indent(line) if is_open or not kept[-1] else None
    return "".join(kept)


_PROPERTY = re.compile(r"(?:[ \t]*[#!][^\r\n]*|(?:\\\r\n|\\.?|[^\\\r\n])*)(?:\r\n?|\n)?", re.DOTALL)
_CONTINUATION = re.compile(r"\\\r?\n[ \t]*")


def _properties(text: str) -> str:
    def entry(found: re.Match[str]) -> str:
        if found[0].lstrip().startswith(("#", "!")):
            return _comment(found[0])
        plain = _CONTINUATION.sub("", found[0]).replace("\\:", ":")
        clean = _setting(plain, _PAIR)
        return found[0] if clean == plain else clean

    return _PROPERTY.sub(entry, text)


_ENV_ENTRY = re.compile(
    r"""[ \t]*(?:(?:export|declare -x|set)[ \t]+)?(?P<name>[\w.-]+)[ \t]*[=:][ \t]*"""
    r"""(?P<value>(?:"(?:[^"\\]|\\.)*"|'[^']*'|`[^`]*`|-----BEGIN[^-]*-----[^-]*)?"""
    r"""(?:\\\r?\n|[^\r\n])*)(?:\r\n?|\n)?|[^\r\n]+(?:\r\n?|\n)?""",
    re.DOTALL,
)


def _env(text: str) -> str:
    def entry(found: re.Match[str]) -> str:
        if not found["name"]:
            return _comment(found[0]) if found[0].lstrip()[:1] == "#" else scrub(found[0])
        name, value = found["name"], _unquoted(found["value"])
        if _is_secret(name, value) or scrub(value, name) != value:
            if found["value"][:1] in ("'", '"') and found["value"].count(found["value"][0]) == 1:
                raise ValueError("a quote is not closed")
            return ""
        rest = found.start("value") + max(found["value"].find(value), 0) + len(value)
        return text[found.start() : rest] + scrub(text[rest : found.end()])

    return _ENV_ENTRY.sub(entry, text)


_LITERAL = re.compile(
    r"""(?m)^([ \t]*(?:export[ \t]+|set[ \t]+-\w+[ \t]+|setenv[ \t]+)?([A-Za-z_]\w*)"""
    r"""(?:=|(?<=[A-Z])[ \t]+(?:=[ \t]*)?))"""
    r"""("[^"\n]*"|'[^'\n]*'|[^\s$`(;"'=]+={0,2}(?=;|[ \t\r]*$| #))"""
)
_IN_COMMAND = re.compile(r"(?i)(?<![a-z0-9])(?:[a-z]{1,20}://|bearer |(?<=\s-)u )[^\s\"']+")


def script_without_credentials(text: str) -> str:
    """Code is full of names such as `token`, so only literal values count."""
    is_shell = text.partition("\n")[0].rstrip().endswith("sh")

    def assignment(found: re.Match[str]) -> str:
        name, value = found[2], _unquoted(found[3])
        # Outside a shell script, `token=token` is an argument.
        is_constant = name.isupper() or (is_shell and " " not in value)
        is_secret = is_constant and "$" not in value and _is_secret(name, value)
        return found[1] + "''" if is_secret else found[0]

    def in_command(found: re.Match[str]) -> str:
        if any(sign in found[0] for sign in ("$", "{", "%s")):
            return found[0]
        return scrub("-" + found[0])[1:] if found[0].startswith("u ") else scrub(found[0])

    return _IN_COMMAND.sub(in_command, _LITERAL.sub(assignment, text))


_GIT_PART = re.compile(
    r"""(?P<comment>[#;][^\n]*)|(?P<header>\[(?:"(?:[^"\\\n]|\\.)*"|[^\]"\n])*\])"""
    r"""|(?P<name>[A-Za-z][\w-]*)(?P<sign>[ \t]*=[ \t]*)?"""
    r"""(?P<value>(?:"(?:[^"\\\n]|\\\r\n|\\.)*"|\\\r\n|\\.|[^"\\#;\r\n])*)|(?P<stray>\S)""",
    re.DOTALL,
)
_LINE_END = re.compile(r"\r?\n|\Z")
_GIT_ESCAPE = re.compile(r'\\\r?\n|\\(.)|"')
_GIT_HELPER_SOURCES = re.compile(r"\b(?:echo|printf)\b")


def _git_value(raw: str) -> str:
    escapes = {"n": "\n", "t": "\t", None: ""}
    return _GIT_ESCAPE.sub(lambda found: escapes.get(found[1], found[1]), raw.rstrip())


def _git(text: str) -> str:
    kept, position, section = [], 0, ""
    for part in _GIT_PART.finditer(text):
        before, position = text[position : part.start()], part.end()
        if part["stray"]:
            raise ValueError("git would reject it")
        if part["header"]:
            section = part[0][1:].lower()
            clean = scrub(part[0], "" if section.startswith("url") else "path")
        elif part["comment"]:
            clean = _comment(part[0])
        elif not (clean := _git_setting(part, section)):
            # Its line goes with it, unless it shares that with a header or a comment.
            end = _LINE_END.match(text, position)
            is_first = text.endswith(
                "\n", 0, part.start() - len(before) + len(before.rstrip(" \t"))
            )
            if is_first and end:
                before, position = before.rstrip(" \t"), end.end()
        kept += [before, clean]
    return "".join([*kept, text[position:]])


def _git_setting(part: re.Match[str], section: str) -> str:
    name, raw = part["name"], part["value"]
    value = _git_value(raw)
    if not part["sign"]:
        return scrub(part[0])
    if name.lower() == "signingkey":
        name = "id"
    elif section.startswith("alias"):
        name = "command"
    elif section.startswith(("branch", "submodule", "core")) and not names_credential(name):
        name = "url path" if name.lower() == "url" else "path"
    clean = scrub(value, name)
    if name.lower() == "helper" and value.startswith("!"):
        prints_one = _GIT_HELPER_SOURCES.search(value) and "password=$" not in value
        if prints_one or clean != value:
            return ""
    if _is_secret(name, value):
        return ""
    if clean == value:
        return part[0]
    if _git_value(in_place := scrub(raw, name)) != clean:
        escaped = clean.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        in_place = f'"{escaped}"'
    return f"{part['name']}{part['sign']}{in_place}"


_DATA_PART = re.compile(
    r"""(?P<comment>(?:#|//)[^\n]*|/\*(?:[^*]|\*(?!/))*(?:\*/)?)"""
    r'''|(?:(?P<string>"""(?:[^"\\]|\\.|"(?!""))*"{3,5}|\'\'\'(?:[^']|'(?!''))*'{3,5}'''
    r"""|"(?!"")(?:[^"\\\n]|\\.)*"|'(?!'')[^'\n]*')|(?P<bare>[\w.+-]+))(?P<sign>\s*[:=])?"""
    r"""|(?P<mark>[\[\]{}"'\n]|<<)""",
    re.DOTALL,
)
# Every value below one of these is a credential, whatever its own name.
_LOGIN_TABLES = ("secrets", "tokens", "apikeys", "api_keys", "passwords")


def _data(text: str) -> str:
    """JSON with comments, TOML and Terraform's variables: names, strings and brackets."""
    name, previous = "", ""
    outer: list[str] = []

    def part(found: re.Match[str]) -> str:
        nonlocal name, previous
        if found["comment"]:
            return scrub(found[0]) if found[0].startswith("/*") else _comment(found[0])
        if mark := found["mark"]:
            if mark in ('"', "'", "<<"):
                raise ValueError("a string has no end that we know")
            if mark in "[{":
                outer.append(name)
            elif mark in "]}":
                name = outer.pop() if outer else ""
            elif not outer:
                name = ""
            previous = previous if mark == "\n" else ""
            return mark
        raw = found["string"] or found["bare"]
        value = _string_value(raw) if found["string"] else raw
        if found["sign"]:
            name = "secret" if outer and outer[-1].lower() in _LOGIN_TABLES else value
            # As in {"name": "API_TOKEN", "value": ...}.
            name = previous if value == "value" and names_credential(previous) else name
            name = "name" if value == "key" and outer else name
            return scrub(found[0], "path")
        # In a list of arguments, a flag names the next one.
        is_flagged = previous.startswith("-") and "=" not in previous and value[:1] != "-"
        own_name, previous = previous if is_flagged else name, value
        if found["bare"]:
            return '""' if names_credential(own_name) and _is_secret(own_name, value) else raw
        if _is_secret(own_name, value):
            return '""'
        if (clean := scrub(value, own_name)) == value:
            return raw
        return raw.replace(value, clean) if value in raw else json.dumps(clean, ensure_ascii=False)

    return _DATA_PART.sub(part, text)


def _string_value(raw: str) -> str:
    if raw.startswith(('"""', "'''")):
        return raw[3:-3]
    if raw[0] == '"' and "\\" in raw:
        try:
            return str(json.loads(raw, strict=False))
        except ValueError:
            pass  # One of TOML's own escapes.
    return raw[1:-1]


_YAML_LINE = re.compile(
    r"""(?P<head>[ \t]*(?:-[ \t]+)*)(?:(?P<name>"[^"]*"|'[^']*'|[^\s"'{\[]\S*?)[ \t]*:(?=\s|$))?"""
    r"""[ \t]*(?P<value>[^\r\n]*)"""
)


def _yaml(text: str) -> str:
    kept = []
    # The name that a list or a value on the next line belongs to, and the rest of a secret value.
    parent, parent_at, dropped_at = "", -1, None
    for line in _LINE.findall(text):
        if dropped_at is not None and (not line.strip() or _indent(line) > dropped_at):
            kept.append("" if line.strip() else line)
            continue
        dropped_at = None
        found = _YAML_LINE.match(line)
        if not found or not line.strip() or line.lstrip()[0] == "#":
            kept.append(_comment(line))
            continue
        depth, value = len(found["head"]), _unquoted(found["value"])
        name = found["name"] or (parent if depth > parent_at else "")
        head = _scrub_name(line[: found.start("value")])
        if found["name"] and (not value or value[0] == "#"):
            parent, parent_at = name, depth
        elif value[:1] != "{" and _is_secret(name, value):
            kept.append(head + ('""' if value[0] != "[" else "[]") + line[found.end() :])
            is_item = depth > _indent(line)
            dropped_at = depth if found["name"] else _indent(line) if is_item else parent_at
            continue
        kept.append(head + scrub(line[found.start("value") :], name))
    return "".join(kept)


_XML_PART = re.compile(
    r"""<!--|-->|<!\[CDATA\[(?P<data>(?:[^\]]|\](?!\]>))*)(?:\]\]>)?"""
    r"""|<(?P<tag>/?[\w:.-]+)(?:\s(?:[^<>"']|"[^"<]*"|'[^'<]*')*)?/?>"""
    r"""|(?P<text>(?:[^<-]|-(?!->))+)"""
)
_XML_ATTRIBUTE = re.compile(r"""(?<=\s)([\w:.-]+)(\s*=\s*)("[^"]*"|'[^']*')""")


def _xml(text: str) -> str:
    """Comments are scanned like the rest, since they hold whole elements."""
    element, label, holds_keys = "", "", False
    before_comment = ""

    def attributes(tag: str) -> str:
        values = {found[1].lower(): found[3][1:-1] for found in _XML_ATTRIBUTE.finditer(tag)}
        named = "password" if holds_keys else values.get("key") or values.get("name", "")

        def attribute(found: re.Match[str]) -> str:
            own, quote, value = found[1].lower(), found[3][0], found[3][1:-1]
            name = named if own == "value" else "name" if own == "key" else found[1]
            clean = "" if _is_secret(name, html.unescape(value)) else _xml_text(value, name)
            return f"{found[1]}{found[2]}{quote}{clean}{quote}"

        return _XML_ATTRIBUTE.sub(attribute, tag)

    def part(found: re.Match[str]) -> str:
        nonlocal element, label, holds_keys, before_comment
        if tag := found["tag"]:
            holds_keys = tag.lower() == "apikeys" or (holds_keys and tag.lower() != "/apikeys")
            is_open = tag[0] != "/" and not found[0].endswith("/>")
            element = (label if tag == "value" else tag) if is_open else ""
            return attributes(found[0])
        if found[0] == "<!--":
            before_comment = element
        elif found[0] == "-->":
            element = before_comment
        elif (value := found["text"] or found["data"] or "").strip():
            if element in ("name", "key"):
                label = value.strip()
            elif _is_secret("password" if element.endswith(".login") else element, value):
                return ""
            return found[0].replace(value, _xml_text(value, element))
        return found[0]

    return _XML_PART.sub(part, text)


def _xml_text(raw: str, name: str) -> str:
    value = html.unescape(raw)
    clean = scrub(value, name)
    return raw if clean == value else clean if value == raw else html.escape(clean)


# Git follows an address with a colon, and a commit's subject is no business of ours.
_LOGGED_URL = re.compile(r"(?<![a-z])[a-z]{1,8}://\S*[^\s:]")
_SCANNERS: dict[str, Callable[[str], str]] = {
    "git": _git,
    "log": lambda text: _LOGGED_URL.sub(lambda url: scrub(url[0]), text),
    "npm": _npm,
    "ini": _ini,
    "properties": _properties,
    "env": _env,
    "script": script_without_credentials,
    # Its variables have any name.
    "conda": lambda _: "{}\n",
    "json": _data,
    "toml": _data,
    "yaml": _yaml,
    "xml": _xml,
}
