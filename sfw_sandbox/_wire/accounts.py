"""Finding a user in an image's `/etc/passwd` and `/etc/group`, by Docker's rules."""

ACCOUNT_FILES = (b"/etc/passwd", b"/etc/group")
LARGEST_FILE = 4 << 20
LARGEST_ID = 2**32 - 2
_MOST_GROUPS = 1024


def find_user(spec: bytes, passwd: bytes, group: bytes) -> tuple[int, int, list[int], bytes]:
    """The id, group, further groups and home for `USER[:GROUP]`. Empty is root.

    A number needs no account. A name that has none raises LookupError, whose argument is that name.
    """
    user, _, own_group = spec.partition(b":")
    users = [row for row in _rows(passwd, 6) if _is_id(row[3])]
    row = _row_for(user or b"0", users) or [b"", b"", user or b"0", b"0", b"", b""]
    name, uid, gid, home = row[0], int(row[2]), int(row[3]), row[5]
    groups = _rows(group, 4)
    if own_group:
        found = _row_for(own_group, groups)
        gid, more = int(found[2] if found else own_group), []
    else:
        more = [int(row[2]) for row in groups if name and name in row[3].split(b",")]
    is_usable = home.startswith(b"/") and b"\0" not in home
    return uid, gid, [*dict.fromkeys([gid, *more])][:_MOST_GROUPS], home if is_usable else b"/"


def _is_id(field: bytes) -> bool:
    return field.isdigit() and len(field) <= 10 and int(field) <= LARGEST_ID


def _rows(content: bytes, width: int) -> list[list[bytes]]:
    rows = [[*line.strip().split(b":"), *[b""] * width] for line in content.splitlines()]
    return [row for row in rows if _is_id(row[2]) and not row[0].startswith(b"#")]


def _row_for(wanted: bytes, rows: list[list[bytes]]) -> list[bytes] | None:
    if _is_id(wanted):
        return next((row for row in rows if int(row[2]) == int(wanted)), None)
    for row in rows:
        if row[0] == wanted:
            return row
    raise LookupError(wanted)
