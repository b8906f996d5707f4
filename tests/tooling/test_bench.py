"""The benchmark can be trusted to notice wrong bytes, a failed command and a missed target."""

import pytest

from bench.process import Command, CommandFailed
from bench.report import Target
from bench.sample import MIB, Sample, WrongBytes

SAMPLE = Sample(2, 2 * MIB)


@pytest.mark.parametrize("damage", [
    pytest.param(lambda data: data[:-1], id="short"),
    pytest.param(lambda data: data + b"\0", id="long"),
    pytest.param(lambda data: data[MIB:] + data[:MIB], id="reordered"),
    pytest.param(lambda data: data[:-1] + bytes([data[-1] ^ 1]), id="one bit"),
])
def test_damage_is_noticed(tmp_path, damage):
    SAMPLE.write(tmp_path)
    SAMPLE.check(tmp_path)
    file = SAMPLE.path(tmp_path, 1)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(WrongBytes, match=file.name):
        SAMPLE.check(tmp_path)


def test_a_missing_file_is_noticed(tmp_path):
    SAMPLE.write(tmp_path)
    SAMPLE.path(tmp_path, 0).unlink()
    with pytest.raises(WrongBytes, match="1 files, not 2"):
        SAMPLE.check(tmp_path)


def test_a_failed_command_gives_no_figure():
    with pytest.raises(CommandFailed, match="status 3: no bucket"):
        Command(["/bin/sh", "-c", "echo no bucket >&2; exit 3"], {}).run()


@pytest.mark.parametrize("relation, verdicts", [
    ("at least", ["miss", "pass", "pass"]),
    ("at most", ["pass", "pass", "miss"]),
    ("under", ["pass", "miss", "miss"]),
])
def test_verdicts(relation, verdicts):
    target = Target(relation, 2, "{}")
    assert [target.judge("", result, "").verdict for result in (1, 2, 3)] == verdicts
