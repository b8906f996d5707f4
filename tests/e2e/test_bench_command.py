"""railyard bench: what it writes, reads and reports. How fast is for the benchmark."""

import json
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import pytest

from harness.command import Exit, Railyard, Word
from harness.gateway import Gateway
from harness.messages import is_download, is_probe
from harness.places import Folder, Place

DATASET = ("--files", "30", "--subfolders", "10")
NAMES = sorted(f"train/0{n % 10}/img_{n:02}_of_30.jpeg" for n in range(30))


def on_two_ranks(railyard: Railyard, *words: Word) -> list[Any]:
    jobs = [railyard.with_env(RANK=rank, WORLD_SIZE="2").start("bench", *words, "--json")
            for rank in "01"]
    return [json.loads(job.finish().stdout) for job in jobs]


def test_ranks_share_the_files_and_each_epoch_reads_all(railyard: Railyard, s3: Place,
                                                        gateway: Gateway) -> None:
    written = on_two_ranks(railyard, "datagen", "retinanet", s3 / "", *DATASET)
    assert [report["files"] for report in written] == [15, 15] and s3.paths() == NAMES
    two = s3.read(NAMES[0]) + s3.read(NAMES[1])
    assert len(two) == 2 * 322_957 < len(zlib.compress(two))

    for report in on_two_ranks(railyard.via(gateway).without_hedging(), "train", "retinanet",
                               s3 / "", *DATASET, "--accelerator-type", "b200", "--epochs", "2"):
        assert (report["samples"], report["bytes"]) == (30, 30 * 322_957)
        assert 0 < report["utilization"] <= 1 and report["fits_in_memory"]
        assert report["seconds"] > 2 * 0.04755
        assert report["passed"] == (report["utilization"] >= 0.85)
        assert 0 < report["latency_seconds"]["p50"] <= report["latency_seconds"]["max"]
        assert report["endpoints"][0]["bytes"] >= report["bytes"]
    reads = Counter(request.path for request in gateway.requests(is_download))
    assert len(reads) == 30 and min(reads.values()) >= 2
    assert len(gateway.requests(lambda request: not is_probe(request))) == 60


def test_the_order_is_shuffled_and_misses_no_file(railyard: Railyard, tmp_path: Path) -> None:
    """A rank stops at the first file that is missing, which shows where its order begins."""
    def first_of(rank: int, files: int) -> str:
        message = railyard.with_env(RANK=str(rank), WORLD_SIZE=str(files)).fails(
            Exit.NOT_FOUND, "bench", "train", "retinanet", tmp_path, "--files", str(files))
        return message.partition("img_")[2].partition("_")[0]

    assert first_of(0, 1) == "0"
    order = [int(first_of(rank, 17)) for rank in range(17)]
    assert sorted(order) == list(range(17)) != order


def test_ranks_say_that_they_do_not_meet(railyard: Railyard) -> None:
    words = ("cosmoflow", "data", "--files", "2")
    railyard("bench", "datagen", *words)
    assert "do not meet" not in railyard("bench", "train", *words).text
    assert "do not meet" in railyard("bench", "train", *words, "--rank=1", "--size=2").text


def test_strategies_side_by_side(railyard: Railyard, s3: Place) -> None:
    words = ("cosmoflow", s3 / "", "--files", "3")
    railyard("bench", "datagen", *words)
    sizes = {path: len(content) for path, content in s3.contents().items()}
    assert list(sizes) == [f"train/img_{n}_of_3.tfrecord" for n in range(3)]
    assert len(set(sizes.values())) == 3 and all(2.4e6 < size < 3.2e6 for size in sizes.values())

    result = railyard("bench", "train", *words, "--strategy=rank,adaptive",
                      "--strategy", "round_robin")
    assert "Strategy rank adaptive round_robin Utilization" in " ".join(result.text.split())
    assert all(word in result.text for word in ("70%", "p99", "Rail", "Endpoint", "official"))
    assert "would fit in memory" in result.stderr


def test_checkpoints(railyard: Railyard, store: Place, tmp_path: Path) -> None:
    (tmp_path / "staging").mkdir()
    words = ("checkpoint", "llama3-8b", store / "", "--scale", "1e-5", "--staging", "staging")
    for report in on_two_ranks(railyard, *words, "--checkpoints", "2"):
        assert report["checkpoint_bytes"] == 1_050_000 and len(report["load"]["each_seconds"]) == 2
    assert "not an official" in railyard("bench", *words, "--checkpoints", "1").text
    versions = railyard.json("versions", store / "llama3-8b")
    assert [(each["files"], each["bytes"]) for each in versions] == [(16, 1_050_000)] * 2
    assert Folder(tmp_path / "staging").paths() == []


@pytest.mark.parametrize("code, words, culprit", [
    (Exit.INVALID, "datagen resnet data --files 1", "retinanet, unet3d"),
    (Exit.INVALID, "datagen retinanet data", "--files"),
    (Exit.INVALID, "train retinanet data --files 0", "--files"),
    (Exit.INVALID, "train retinanet data --files 1 --accelerator-type a100", "b200, mi355"),
    (Exit.INVALID, "train retinanet data --files 1 --strategy rank,best", "best"),
    (Exit.INVALID, "train retinanet data --files 10000001", "more ranks"),
    (Exit.NOT_FOUND, "train retinanet data --files 1", "bench datagen"),
    (Exit.INVALID, "checkpoint llama3-8b data --scale nan", "--scale"),
    (Exit.NO_SPACE, "checkpoint llama3-1t data --scale 1000", "--staging"),
])
def test_bad_input(railyard: Railyard, code: Exit, words: str, culprit: str) -> None:
    assert culprit in railyard.fails(code, "bench", *words.split())
