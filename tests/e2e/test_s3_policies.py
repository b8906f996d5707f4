"""The policies of docs/reference/s3.md, as MinIO enforces them."""

import json
import re

import pytest

from harness.axl import open_uploads
from harness.command import Exit
from harness.crew import Crew
from harness.manual import ROOT
from harness.s3_api import credentials_for
from harness.trees import contents, make_tree
from lab.testbed import BUCKET


@pytest.fixture
def s3(new_place):
    return new_place("minio")


@pytest.fixture
def user(railyard, s3):
    """Takes the heading of a policy, and the actions to leave out of it."""
    def make(heading, *without):
        text = (ROOT / "docs/reference/s3.md").read_text().split(f"### {heading}\n")[1]
        text = re.search(r"```json\n(.*?)```", text, re.S)[1]
        policy = json.loads(text.replace(":::bucket", f":::{BUCKET}").replace("run42", s3.prefix))
        for statement in policy["Statement"]:
            statement["Action"] = [each for each in statement["Action"] if each not in without]
        policy["Statement"] = [each for each in policy["Statement"] if each["Action"]]
        return railyard.with_env(**credentials_for(s3.server, policy))
    return make


def data_in(place):
    return [path for path in place.paths() if ".railyard-probe-" not in path]


def test_upload(user, s3, medium):
    uploader = user("Upload")
    for _ in range(2):
        assert uploader("--quiet", "cp", "-r", medium, s3 / "tree").stderr == ""
    uploader("cp", medium / "meta/config", s3 / "config")
    assert data_in(s3) == ["config", "tree/meta/config", "tree/weights"]
    assert s3.read("tree/weights") == (medium / "weights").read_bytes()
    uploader.fails(Exit.DENIED, "cp", medium / "meta/config", f"s3://{BUCKET}/{s3.prefix}-2/config")


def test_download_by_name(railyard, user, s3, medium, out):
    railyard("cp", "-r", medium, s3 / "")
    reader = user("Download objects by name")
    assert reader("cat", s3 / "meta/config").stdout == b"{}"
    reader("cp", s3 / "weights", out)
    assert out.read_bytes() == (medium / "weights").read_bytes()
    reader.fails(Exit.DENIED, "cat", s3 / "missing")


def test_read(railyard, user, s3, small, tmp_path):
    box = (s3 / "").rstrip("/")
    reader = user("Read")
    reader("restore", box, tmp_path / "nothing", "--if-exists")
    railyard("save", small, box, "--name", "v")
    assert reader.version_names(box) == ["v"]
    assert "weights" in reader("ls", "-r", box).text
    reader("verify", box)
    reader("restore", box, tmp_path / "restored")
    reader("cp", "-r", s3 / "v", tmp_path / "copied")
    assert contents(tmp_path / "restored") == contents(tmp_path / "copied") == contents(small)
    reader.fails(Exit.NOT_FOUND, "cat", s3 / "missing")


def test_save(user, s3, small, medium):
    box = (s3 / "").rstrip("/")
    writer = user("Save")
    report = writer.json("net", "check", box)
    assert [each for each in report["findings"] if "fails" in each["problem"]] == []
    assert writer("--quiet", "save", medium, box, "--name", "old").stderr == ""
    Crew(writer, "save", small, box, "--name", "new", size=2).succeeds()
    writer("prune", box, "--keep", "1")
    assert writer.version_names(box) == ["new"] and s3.paths("old") == []
    writer("cp", "-r", small, s3 / "copy")
    writer("rm", "-r", s3 / "copy")
    writer("cont", "destroy", box)
    assert s3.paths("new") == s3.paths("copy") == [] and open_uploads(s3) == 0


def test_a_save_that_may_not_clean_up(user, s3, medium, out):
    writer = user("Save", "s3:DeleteObject", "s3:AbortMultipartUpload")
    assert "could not tidy up" in writer("save", medium, s3 / "box").stderr
    writer("restore", s3 / "box", out)
    assert contents(out) == contents(medium)
    findings = writer.json("net", "check", s3 / "")["findings"]
    for right in ("s3:DeleteObject", "s3:AbortMultipartUpload"):
        assert [each["fatal"] for each in findings if right in each["fix"]] == [False]


@pytest.mark.parametrize("lacks", [[], ["s3:GetObject"]])
def test_bookkeeping_that_stays_misleads_no_later_copy(user, s3, medium, lacks):
    writer = user("Save", "s3:DeleteObject", "s3:AbortMultipartUpload", *lacks)
    assert "could not tidy up" in writer("cp", "-r", medium, s3 / "").stderr
    s3.delete("weights")
    writer("cp", "-r", medium, s3 / "")
    assert s3.read("weights") == (medium / "weights").read_bytes()

    make_tree(medium, {"meta/config": b"[]"})
    writer("cp", "-r", medium, s3 / "")
    assert s3.read("meta/config") == b"[]"


def test_the_right_to_write_one_key_is_enough(railyard, s3, medium):
    statement = {"Effect": "Allow", "Action": ["s3:PutObject"],
                 "Resource": [f"arn:aws:s3:::{BUCKET}/{s3.prefix}/weights"]}
    credentials = credentials_for(s3.server, {"Version": "2012-10-17", "Statement": [statement]})
    railyard.with_env(**credentials)("cp", medium / "weights", s3 / "weights")
    assert s3.contents() == {"weights": (medium / "weights").read_bytes()}
