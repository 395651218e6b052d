import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import assert_refused, eventually
from servers import serving

import sfw_sandbox

FETCH = "fetch(process.argv[1]).then(r => r.text()).then(console.log)"
JAVA = """class A { public static void main(String[] url) throws Exception {
new java.net.URL(url[0]).openStream().transferTo(System.out); } }"""
ECHO = """
import socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.wfile.write(line.upper())
socketserver.ThreadingTCPServer.request_queue_size = 500
with socketserver.ThreadingTCPServer(("127.0.0.1", 8000), Echo) as server:
    open("/tmp/up", "w")
    server.serve_forever()
"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/a").write_text("hello")
    with serving(tmp_path / "site") as server:
        yield server


def test_clients_that_know_no_proxy_reach_allowed_names_only(project, site, looked_up):
    (project / "A.java").write_text(JAVA)
    place = f"a.example.com:{site.server_port}"
    script = f"""unset http_proxy HTTP_PROXY NODE_USE_ENV_PROXY
        node -e '{FETCH}' http://{place}/a; java A.java http://{place}/a; echo
        getent hosts unused.example.com >/dev/null; echo $?
        getent hosts example.org; echo $?
        curl -s a.example.com:9 || echo closed"""
    config = sfw_sandbox.Config(allow_net=[f"*.example.com:{site.server_port}", site.address])
    result = sfw_sandbox.run(["sh", "-c", script], config, text=True)
    assert result.stdout.split() == ["hello", "hello", "0", "2", "closed"], result
    assert (result.contacted_hosts, result.denied_hosts) == (
        [place],
        ["a.example.com:9", "example.org:0"],
    )
    assert set(looked_up) == {"a.example.com"}


def test_any_host_is_never_a_local_one_and_gives_the_flags(project, site, looked_up):
    place = f"example.com:{site.server_port}"
    fetch = ["curl", "-s", "--noproxy", "*", f"{place}/a"]
    assert sfw_sandbox.run(fetch, sfw_sandbox.Config(allow_net=["*"])).denied_hosts == [
        site.address
    ]
    assert site.requests == []
    result = sfw_sandbox.run(fetch, sfw_sandbox.Config(allow_net=["*", site.address]))
    assert (result.stdout, result.hints[-1].partition(": ")[2]) == (
        b"hello",
        f"--allow-net {place}",
    )


def test_the_hosts_loopback_is_reached_without_a_proxy_unless_a_job_listens_there(sfw, site):
    sfw.write("a", "inner")
    fetch = f"curl -s --noproxy '*' localhost:{site.server_port}/a"
    script = f"""{fetch}; python3 -m http.server {site.server_port} >/dev/null 2>&1 &
        until {fetch} | grep inner; do sleep .1; done
        for name in 0.0.0.0 sandbox; do curl -s --noproxy '' $name:{site.server_port}/a; done"""
    done = sfw.sh(script, f"--allow-net=localhost:{site.server_port}", "-t30")
    assert done.stdout == "helloinner\ninnerinner"


def test_a_name_that_was_only_looked_up_is_reported(own_sfw):
    report = own_sfw.report("--allow-net=192.0.2.1", "getent", "hosts", "example.org")
    assert report["denied_hosts"] == ["example.org:0"]
    assert report["hints"] == [
        "example.org does not resolve inside; to allow it, add --allow-net example.org"
    ]


def test_the_command_gains_no_right_over_the_network(sfw):
    code = "import socket as s; s.socket(s.AF_INET, s.SOCK_RAW, s.IPPROTO_ICMP)"
    for flags in ([], ["--user=0"]):
        assert "PermissionError" in sfw.py(code, "--allow-net=example.com", *flags).stderr


def test_forward(sfw, site):
    script = f"curl -s localhost:{site.server_port}/a 127.0.0.1:80/a; echo $http_proxy"
    flags = ["--forward", str(site.server_port), "--forward", f"80:{site.address}"]
    assert sfw.sh(script, *flags).stdout == "hellohello\n"
    sfw("create", "--id=box", flags[0], flags[1])
    assert sfw("exec", "box", "sh", "-c", script).stdout == "hello\n"


def test_a_published_port_takes_many_connections_at_once(project):
    with sfw_sandbox.Sandbox(sfw_sandbox.Config(publish=["0:8000"])) as box:
        (link,) = box.ports
        assert (link["port"], link["host_address"]) == (8000, "127.0.0.1")
        assert box.status().ports == [link]
        address = link["host_address"], link["host_port"]
        with socket.create_connection(address) as early:
            assert early.recv(1) == b""
        box.run(["sh", "-c", 'python3 -c "$0" &', ECHO])
        eventually(lambda: box.files.exists("/tmp/up"))
        clients = [socket.create_connection(address, 60) for _ in range(200)]

        def talk(number):
            clients[number].sendall(b"a%d\n" % number)
            return clients[number].recv(99)

        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(talk, range(200))) == [b"A%d\n" % n for n in range(200)]
        for client in clients:
            client.close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


def test_a_port_in_use_is_an_error_before_the_command(own_sfw, site):
    for flags in ([], ["-d"]):
        done = own_sfw("run", *flags, "-p", str(site.server_port), "--rw=.", "touch", "ran")
        assert_refused(done, site.address, "in use")
    assert not (own_sfw.project / "ran").exists()
