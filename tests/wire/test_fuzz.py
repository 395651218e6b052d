"""Everything that the host decodes from inside, fed with damaged and hostile input."""

import contextlib
import functools
import io
import json
import os
import socket
import struct
import time

from harness import tree
from hypothesis import given, settings, strategies as st

from sfw_sandbox import SandboxError
from sfw_sandbox._config.text import parse_json
from sfw_sandbox._cow import apply, changeset
from sfw_sandbox._cow.baseline import Baseline, HostChanges
from sfw_sandbox._cow.blobs import Blobs
from sfw_sandbox._cow.collect import Collector
from sfw_sandbox._cow.hosttree import HostTree
from sfw_sandbox._cow.indexmarks import IndexMarks
from sfw_sandbox._cow.journal import Journal
from sfw_sandbox._cow.seen import Seen, Staleness
from sfw_sandbox._cow.selection import Selection
from sfw_sandbox._cow.work import Work
from sfw_sandbox._explain import events
from sfw_sandbox._job.destination import Destination
from sfw_sandbox._net import exchange, netrules
from sfw_sandbox._net.duplex import Duplex
from sfw_sandbox._net.request import Refusal
from sfw_sandbox._runsc.plan import Plan, Workspace
from sfw_sandbox._sys.system import Flag
from sfw_sandbox._wire import entries, layout, messages
from sfw_sandbox._worker.resolver import Resolver

fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "200")))


def pieces(*words, max_size=12):
    return st.lists(st.sampled_from(words) | st.binary(max_size=3), max_size=max_size).map(b"".join)


@st.composite
def streams(draw):
    """Mostly well-formed entries with hostile names and links, sometimes cut or corrupted."""
    names = st.lists(st.sampled_from([b"a", b"b", b"out", b".git"]), max_size=3).map(b"/".join)
    data = b""
    for _ in range(draw(st.integers(0, 8))):
        kind = draw(st.sampled_from("llllffdddwosuetph"))
        name = draw(
            pieces(b"..", b"/", b"a", b"\0", max_size=4)
            if draw(st.integers(0, 20)) == 20
            else names
        )
        content = draw(
            st.sampled_from([b"a", b"..", b"../victim", b"a", b".", b"a/..", b"out/x", b""])
        )
        data += entries.Entry(
            kind, name, draw(st.sampled_from([0o6777, 0o755])), len(content)
        ).encode()
        data += content if kind in "flh" else b""
        if kind == "p" and content:
            data += entries.encode_run(draw(st.sampled_from([1, 1, 1 << 60])), content[1:])
    data += entries.Entry(entries.END).encode()
    if draw(st.integers(0, 5)) == 5:
        cut = draw(st.integers(0, len(data)))
        data = data[:cut] + draw(st.binary(max_size=4)) + data[cut + draw(st.integers(0, 30)) :]
    return entries.Reader(io.BytesIO(data).read, 1000, 100, 1000)


@contextlib.contextmanager
def beside_a_victim(factory):
    base = factory.mktemp("fuzz")
    for folder in ("victim", "target/.git", "target/a", "store"):
        (base / folder).mkdir(parents=True)
    (base / "victim/a").write_text("untouched")
    (base / "target/out").symlink_to("../victim")
    before = tree(base / "victim")
    yield base / "target"
    assert tree(base / "victim") == before
    assert sorted(os.listdir(base)) == ["store", "target", "victim"]
    assert not [
        entry
        for entry in tree(base / "target").values()
        if entry[0] != "link" and entry[0] & 0o4000
    ]


@st.composite
def event_lines(draw):
    """Mostly events with the right number of fields."""
    name = draw(st.sampled_from(sorted(messages._EVENTS)))
    count = len(messages._EVENTS[name]) + draw(st.sampled_from([0, 0, 0, 0, 1, -1]))
    field = st.sampled_from([b"0", b"7", b"9999", b"99999", b"9" * 12, b"9" * 20, b"-1", b"1e3"])
    fields = [draw(field) for _ in range(count)]
    return b" ".join([name.encode(), *fields]) + draw(st.sampled_from([b"\n", b"\n", b"\n", b""]))


@fuzz
@given(st.lists(event_lines() | pieces(b"exited", b" ", b"0", b"\n"), max_size=4))
def test_events(reached, chunks):
    decoder = messages.EventDecoder()
    with contextlib.suppress(messages.ProtocolError):
        for chunk in chunks:
            for name, numbers in decoder.feed(chunk):
                reached("an event with numbers", numbers)
                for number, digits in zip(numbers, messages._EVENTS[name], strict=True):
                    assert 0 <= number < 10**digits


@fuzz
@given(streams())
def test_downloads(tmp_path_factory, reached, reader):
    with beside_a_victim(tmp_path_factory) as target:
        expected = (messages.ProtocolError, entries.TooLarge, OSError)
        with contextlib.suppress(*expected), Destination(str(target), str(target), []) as into:
            into.unpack(b"", entries.Entry(entries.DIRECTORY), reader)
        assert os.listdir(target / ".git") == []
        made = [path for path in target.rglob("*") if path.is_symlink() and path.name != "out"]
        reached("a link was made", made)
        for link in made:
            # Only the link that the destination already had may lead out of it.
            assert os.path.realpath(link).startswith((str(target), str(target.parent / "victim")))


@fuzz
@given(streams(), st.booleans())
def test_change_sets(tmp_path_factory, reached, reader, force):
    with beside_a_victim(tmp_path_factory) as target, HostTree(os.open(target, os.O_PATH)) as host:
        store = str(target.parent / "store")
        blobs, journal = Blobs(store), Journal(store)
        with (
            contextlib.closing(Baseline(host.copy(), time.time_ns())) as baseline,
            contextlib.closing(Work(baseline, blobs, "run", 1.0)) as work,
        ):
            staleness = Staleness(Seen(meter=None), HostChanges(baseline, host))
            staleness.is_stale = lambda path, status: False  # The files were made just now.
            seen_below = functools.partial(work.seen_below, staleness=staleness)
            collector = Collector(blobs, IndexMarks(Workspace("/"), []), seen_below)
            with contextlib.suppress(messages.ProtocolError, entries.TooLarge):
                collector.read(reader)
            work.take(collector, staleness)
        changes = changeset.in_order(work.changes.values())
        listing = changeset.ChangeSet(str(target), "", [], changes, []).encode()
        selected, _ = apply.select(changeset.decode(listing), Selection([], []))
        with contextlib.suppress(SandboxError):
            apply.Application(host, str(target), blobs, journal, selected, [], force=force).write(
                []
            )
            reached("something was applied", selected)
        assert os.listdir(target / ".git") == []


class NoRoutes:
    """Checks what was parsed, and connects to nothing."""

    def __init__(self, reached):
        self._reached = reached

    def open(self, target, client):
        assert target.host == netrules.normal_host(target.host)
        assert 0 < target.port < 65536
        self._reached("a route was asked for")
        raise Refusal(403, target.host)


@fuzz
@given(
    st.sampled_from([b"GET http://", b"CONNECT ", b"GET ", b""]),
    pieces(
        b"example.com",
        b":",
        b"80",
        b"[",
        b"]",
        b"::1",
        b"@",
        b"/",
        b".",
        b"%0a",
        b"0x7f",
        max_size=6,
    ),
    pieces(b"\r\n", b"Content-Length: 1", b"Transfer-Encoding: x", b"Host: b", b":", max_size=4),
)
def test_proxy_requests(reached, start, target, headers):
    client, server = socket.socketpair()
    with client:
        client.sendall(start + target + b" HTTP/1.1\r\nHost: a" + headers + b"\r\n\r\n")
        client.shutdown(socket.SHUT_WR)
        fd = server.detach()
        with Duplex(fd, fd, [Flag()]) as duplex:
            exchange.Exchanges(NoRoutes(reached), Plan(None)).serve(duplex)
        assert client.recv(12) in (b"HTTP/1.1 400", b"HTTP/1.1 403", b"HTTP/1.1 501")


@fuzz
@given(
    st.recursive(
        st.sampled_from([b'"a"', b"1e999", b"NaN", b"1", b"null", b'"\\ud800"', b"[", b"\xff"]),
        lambda inner: st.builds(bytes.__mod__, st.sampled_from([b"[%s]", b'{"a":%s}']), inner),
    )
)
def test_values(reached, data):
    with contextlib.suppress(ValueError):
        value = parse_json(data)
        assert json.loads(json.dumps(value, allow_nan=False)) == value
        reached("a value")


def protobuf_fields(values):
    def encode(number, value):
        return bytes([number << 3 | 2, len(value[:127])]) + value[:127]

    return st.lists(st.builds(encode, st.integers(1, 8), values), max_size=5).map(b"".join)


@st.composite
def opened_path(draw):
    """A well-formed event for `open`, with a hostile directory and name."""
    cwd, name = (draw(pieces(b"/", b"..", b"a", b"\0", max_size=5)) for _ in range(2))
    context = bytes([8 << 3 | 2, len(cwd) + 1]) + b"/" + cwd
    return bytes([1 << 3 | 2, len(context)]) + context + bytes([6 << 3 | 2, len(name)]) + name


@fuzz
@given(
    st.sampled_from([8, 8, 8, 0, 9999]),
    st.sampled_from([7, 3, 10, 99]),
    opened_path()
    | st.recursive(
        pieces(b"/", b"..", b"\0", b"\xff" * 10, b"\x01\0", b"\x02\0", b"\x0a\0", b"\x10\x02"),
        protobuf_fields,
    ),
    st.integers(0, 400),
)
def test_trace_events(reached, header_size, kind, body, cut):
    with contextlib.suppress(ValueError):
        _, event = events.decode((struct.pack("=HHI", header_size, kind, 0) + body)[: 400 - cut])
        if event and event.kind != "connect":
            reached("a path")
            assert event.subject == os.path.abspath(event.subject)
            assert "\0" not in event.subject


QUERY = b"id\1\0\0\1\0\0\0\0\0\0"
LABELS = (b"\7example", b"\3com", b"\3COM", b"\1a", b"\3a.b", b"\xc0\x0c", b"\x3f" + b"a" * 63)


@fuzz
@given(
    st.just(QUERY) | st.binary(max_size=12),
    pieces(*LABELS, max_size=6),
    st.sampled_from([b"\7example\3com", b""]),
    st.sampled_from([b"\0\0\1\0\1", b"\0\0\x1c\0\1", b"\0\0"]),
)
def test_the_resolver_gives_addresses_to_allowed_names_only(
    reached, header, labels, domain, ending
):
    resolver, query = Resolver([b"*.example.com"]), header + labels + domain + ending
    answer = resolver.answer(query)
    assert resolver.answer(query) == answer
    reached("an address", resolver.names)
    reached("a refusal", answer and not resolver.names)
    if answer:
        assert answer[:2] == query[:2] and len(answer) <= len(query) + 16
        assert resolver.answer(answer) is None
        assert answer[7] == len(resolver.names)
    for address, name in resolver.names.items():
        assert answer.endswith(address) and address.startswith(layout.NAMES_NETWORK)
        assert netrules.normal_host(name.decode()).endswith(".example.com")
