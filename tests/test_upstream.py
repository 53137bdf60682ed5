"""Repositories: whose consent they need, their tags, and the way from one commit to another."""

import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tunewatch.core.errors import UsageError
from tunewatch.core.subject import Subject
from tunewatch.stacks.repository import Repository
from tunewatch.stacks.upstream import Upstream, Upstreams, address_of, parse_repositories

PEFT = "https://github.com/huggingface/peft"


def test_the_address_in_the_metadata_needs_consent():
    with pytest.raises(UsageError, match=f"--repo peft={PEFT}"):
        Upstreams().find("peft", None)
    with pytest.raises(UsageError, match="consent"):
        Upstreams(confirm=lambda *_: False).find("peft", None)
    assert Upstreams(confirm=lambda *_: True).find("peft", None).address == PEFT


def test_the_option_wins_over_the_setting():
    given = Upstreams(parse_repositories(["PEFT=git@example.invalid:me/peft"]))
    both = given.with_settings({"peft": PEFT, "Liger_Kernel": "git+https://example.invalid/l"})
    assert both.find("peft", None).address == "ssh://git@example.invalid/me/peft"
    assert both.find("liger-kernel", None).address == "https://example.invalid/l"


@pytest.mark.parametrize("text", ["ssh://-oProxyCommand=x/y", "ext::sh -c x", f"{PEFT}@main", ""])
def test_an_address_that_is_none_is_refused(text):
    with pytest.raises(UsageError):
        address_of(text)


def test_the_way_from_a_release_branch_goes_back_to_the_fork(project):
    fork = project.commit({"a": "0"})
    project.git("switch", "--create", "release")
    patch = project.commit({"a": "1"})
    project.git("tag", "v1.0.1")
    project.git("switch", "trunk")
    later = [project.commit({"b": str(n)}) for n in range(2)]
    repository = Repository(project.folder)
    assert repository.tagged("demo", "1.0.1+cpu") == patch
    assert repository.tagged("demo", "1.0") is None
    assert repository.path(patch, later[1]) == [patch, fork, *later]


class _Git(BaseHTTPRequestHandler):
    """git's own server program, behind HTTP."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=variables, capture_output=True
        )
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + done.stdout)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def test_a_remote_one_is_fetched_without_its_files_and_leaves_no_token(project, tmp_path):
    first = project.commit({"a": "content"})
    project.git("config", "uploadpack.allowFilter", "true")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Git) as server:
        server.root = tmp_path
        threading.Thread(target=server.serve_forever, daemon=True).start()
        upstream = Upstream("demo", f"http://me:s3cret@127.0.0.1:{server.server_port}/project")
        upstream.open(tmp_path / "cache")
        second = project.commit({"a": "more"})
        project.git("tag", "v2")
        repository = upstream.open(tmp_path / "cache")
        listing = ("cat-file", "--batch-all-objects", "--batch-check")
        assert "blob" not in project.git("-C", repository.folder, *listing)
        assert repository.files_changed_since(first, second) == ["a"]
        assert repository.read_file(second, "a") == b"more"
        server.shutdown()
    assert repository.path(first, repository.tagged("demo", "2.0")) == [first, second]
    assert repository.subject_of(second) == "A change"
    stored = [each.read_bytes() for each in (tmp_path / "cache").rglob("*") if each.is_file()]
    assert b"s3cret" not in b"".join(stored)


def test_looking_at_the_working_tree_leaves_the_index_as_it_is(project):
    commit = project.commit({"touched.py": "", "edited.py": ""})
    os.utime(project.folder / "touched.py", (1, 1))
    project.write("edited.py", "EDIT = 1")
    repository, index = Repository(project.folder), project.folder / ".git/index"
    before = index.read_bytes()
    assert repository.describe_working_tree(Subject()).dirty
    assert repository.files_changed_since(commit) == ["edited.py"]
    assert index.read_bytes() == before
