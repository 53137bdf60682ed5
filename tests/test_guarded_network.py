"""Under every way of isolating, a run downloads from servers on loopback and sends them nothing."""

import json
import select
import socket
import socketserver
import struct
import tempfile
from urllib.parse import urlsplit

import pytest
import trustme
from guarded import play, raw_server, serving, web_server
from projects import LIGHT

pytestmark = [pytest.mark.outer, pytest.mark.usefixtures("way")]


@pytest.fixture
def authority(project, tmp_path):
    """An authority that the user trusts, as a company's own."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "company.pem")
    project.variables["SSL_CERT_FILE"] = str(tmp_path / "company.pem")
    return authority


def where(server):
    return urlsplit(server.url).netloc


CLIENTS = """
set -e
for url in "$@"; do
  curl -sS "$url/model"; echo
  curl -sS --upload-file asv.conf.json "$url/checkpoint" >/dev/null
  head -c 6000000 /dev/zero | curl -sS --upload-file - "$url/large" >/dev/null
  curl -sS -X DELETE "$url/checkpoint" >/dev/null
  curl -sS -d grant_type=refresh_token -d refresh_token=r "$url/token"; echo
  PYTHONPATH=$(pwd) python -I -c "
import requests, urllib.request
assert requests.post('$url/loss', json={'loss': 1}).ok and requests.put('$url/loss').ok
assert urllib.request.urlopen('$url/loss', data=b'weights').status == 200
print(requests.get('$url/model').text, requests.post('$url/api/buckets/a/b/paths-info').text)"
done
"""


def test_downloads_and_sign_ins_arrive_and_uploads_do_not(project, authority):
    with web_server() as plain, web_server(authority=authority) as secure:
        result = play(project, CLIENTS, plain.url, secure.url, name="play.sh")
    assert result["said"] == ["weights", "weights", "weights weights"] * 2
    reads = [("GET", "/model"), ("POST", "/token")]
    reads += [("GET", "/model"), ("POST", "/api/buckets/a/b/paths-info")]
    assert plain.requests == secure.requests == reads
    methods = ("PUT", "DELETE", "POST")
    assert result["blocked"] == [f"{m} to {where(s)}" for s in (plain, secure) for m in methods]


S3 = """
import io, sys, boto3
keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret", "region_name": "here"}
s3 = boto3.client("s3", endpoint_url=sys.argv[1], **keys)
for size in (10, 20 << 20):
    s3.upload_fileobj(io.BytesIO(bytes(size)), "bucket", "checkpoint")
print(s3.get_object(Bucket="bucket", Key="model")["Body"].read().decode())
"""


def test_a_script_gets_past_its_uploads_to_s3(project):
    with web_server() as server:
        assert play(project, S3, server.url)["said"] == ["weights"]
    assert server.requests == [("GET", "/bucket/model")]


MANY_DOWNLOADS = """
import requests, sys
with requests.Session() as session:
    print({len(session.get(url).content) for url in sys.argv[1:] * 30})
"""


def test_a_client_that_keeps_its_connections_gets_every_answer_whole(project, authority):
    def large(request):
        return 200, bytes(300_000)

    with web_server(large) as plain, web_server(large, authority) as secure:
        assert play(project, MANY_DOWNLOADS, plain.url, secure.url)["said"] == ["{300000}"]


OWN_AUTHORITY = """
import requests, sys
print(requests.get(sys.argv[1], verify=sys.argv[2]).text)
print(requests.post(sys.argv[1], verify=sys.argv[2]).text)
"""


def test_a_client_may_name_its_own_authority_and_a_bare_address(project, tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "own.pem")
    with web_server(authority=authority) as server:
        url = server.url.replace("localhost", "127.0.0.1")
        result = play(project, OWN_AUTHORITY, url, tmp_path / "own.pem")
    assert result["said"] == ["weights", "{}"] and server.requests == [("GET", "/")]


def test_a_server_that_cannot_be_verified_is_no_more_trusted_than_outside(project):
    with web_server(authority=trustme.CA()) as server:
        said = 'curl -s "$1" || echo refused $?; curl -sk "$1"; echo; curl -skd x "$1"; echo'
        result = play(project, said, server.url, name="play.sh")
    assert result["said"] == ["refused 60", "weights", "{}"] and server.requests == [("GET", "/")]


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        target, *_ = iter(lambda: self.rfile.readline().strip(), b"")
        self.server.targets.append(target.split()[1].decode())
        with socket.create_connection(("127.0.0.1", target.split()[1].split(b":")[1])) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            others = {far: self.request, self.request: far}
            while data := (ready := select.select(others, [], [])[0][0]).recv(1 << 16):
                others[ready].sendall(data)


def test_a_proxy_of_the_users_carries_downloads_and_no_upload(project, authority):
    proxy = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel)
    proxy.targets = []
    with web_server(authority=authority) as server, serving(proxy):
        said = 'curl -sSx "$2" "$1"; echo; curl -sSx "$2" -d weights "$1"; echo'
        address = f"http://127.0.0.1:{proxy.server_address[1]}"
        result = play(project, said, server.url, address, name="play.sh")
    assert result["said"] == ["weights", "{}"] and server.requests == [("GET", "/")]
    assert {*proxy.targets} == {where(server)} and result["blocked"] == [f"POST to {where(server)}"]


SOCKETS = """
import contextlib, socket, sys
tcp, udp, path, abstract = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], "\\0" + sys.argv[3]
for family, address in [
    (socket.AF_INET, ("127.0.0.1", tcp)),
    (socket.AF_INET6, ("::ffff:127.0.0.1", tcp)),
    (socket.AF_UNIX, path),
    (socket.AF_UNIX, abstract),
]:
    with contextlib.suppress(OSError), socket.socket(family) as client:
        client.connect(address)
        client.sendall(b"\\1the weights")
        if answer := client.recv(2):
            print(answer.decode())
for send in (
    lambda client, to: client.sendto(b"loss", to),
    lambda client, to: client.sendmsg([b"loss"], [], 0, to),
    lambda client, to: (client.connect(to), client.send(b"loss")),
):
    with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as client:
        send(client, ("127.0.0.1", udp))
"""


@pytest.mark.parametrize("is_named", [False, True])
def test_other_protocols_reach_only_the_servers_that_are_named(project, is_named):
    unix = socketserver.ThreadingUnixStreamServer
    with (
        tempfile.TemporaryDirectory() as folder,
        raw_server() as tcp,
        raw_server(socketserver.UDPServer) as udp,
        raw_server(unix, path := f"{folder}/socket") as local,
        raw_server(unix, f"\0{path}") as abstract,
    ):
        ports = tcp.server_address[1], udp.server_address[1]
        if is_named:
            named = f"localhost:{ports[0]}, 127.0.0.1:{ports[1]} {path},@{path}"
            project.variables["TUNEWATCH_ALLOW_HOSTS"] = named
        result = play(project, SOCKETS, *ports, path)
    arrived = [len(server.received) for server in (tcp, udp, local, abstract)]
    if is_named:
        assert (arrived, result["said"], result["blocked"]) == ([2, 3, 1, 1], ["ok"] * 4, [])
    else:
        assert (arrived, result["said"]) == ([0, 0, 0, 0], [])
        assert {*result["blocked"]} >= {
            f"a connection to 127.0.0.1:{ports[0]}",
            f"UDP to 127.0.0.1:{ports[1]}",
            f"a connection to {path}",
        }


OWN_SERVERS = """
import http.server, socket, subprocess, threading

class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print("got", self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass

server = http.server.HTTPServer(("", 0), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
subprocess.run(["curl", "-sd", "rollouts", f"localhost:{server.server_port}"], check=True)
with socket.socket(type=socket.SOCK_DGRAM) as own:
    own.bind(("127.0.0.1", 0))
    own.sendto(b"a datagram", own.getsockname())
    print("got", own.recv(99).decode())
"""


def test_a_run_may_send_to_its_own_servers(project):
    result = play(project, OWN_SERVERS)
    assert result["said"] == ["got rollouts", "got a datagram"] and not result["blocked"]


XET = """
import os, sys, warnings
warnings.simplefilter("ignore")
os.environ["HF_XET_CLIENT_RETRY_MAX_ATTEMPTS"] = "0"
import hf_xet
url, target, token = sys.argv[1], sys.argv[2], ("token", 2**33)
hf_xet.download_files([hf_xet.PyXetDownloadInfo(target, "a" * 64, 7)], url, token, None, None)
print(open(target).read())
try:
    hf_xet.upload_files([target], url, token, None, None, None)
except Exception:
    pass
"""


def xet_store(request):
    """Answer as the hub's storage does for a file of one chunk."""
    if request.path == "/xorb":
        return 206, struct.pack("<II", 7 << 8, 7 << 8) + b"weights"
    if not request.path.startswith("/v1/reconstructions/"):
        return 404, b""
    if not request.headers.get("Range", "bytes=0").startswith("bytes=0"):
        return 416, b""
    chunks = {"start": 0, "end": 1}
    source = {"url": f"{request.server.url}/xorb", "url_range": {"start": 0, "end": 14}}
    terms = [{"hash": "b" * 64, "unpacked_length": 7, "range": chunks}]
    fetch = {"b" * 64: [source | {"range": chunks}]}
    return 200, json.dumps(
        {"offset_into_first_range": 0, "terms": terms, "fetch_info": fetch}
    ).encode()


def test_hf_xet_downloads_to_any_folder_and_uploads_nothing(project, tmp_path, authority):
    (target := tmp_path / "models").mkdir()
    with web_server(xet_store, authority) as server:
        result = play(project, XET, server.url, target / "model.bin")
    assert "weights" in result["said"] and not any(target.iterdir())
    assert {method for method, _ in server.requests} == {"GET"}
    assert result["blocked"] == [f"POST to {where(server)}"]


POSTING_STEP = """
import os, urllib.request

class Posts(_Light):
    def build(self):
        return tunewatch.Step(lambda: urllib.request.urlopen(os.environ["URL"], b"weights"))
"""


def test_the_report_lists_what_a_step_could_not_send(project):
    project.configure({"preload": []})
    project.commit({"benchmarks/posts.py": LIGHT + POSTING_STEP})
    with web_server() as server:
        project.variables["URL"] = f"{server.url}/hooks/s3cret"
        shown = project.tunewatch("run", "-b", "posts").stdout
    assert not server.requests and "s3cret" not in shown
    assert f"POST to {where(server)}" in shown
    assert f"export TUNEWATCH_ALLOW_HOSTS={where(server)}" in shown
