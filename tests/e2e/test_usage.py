"""The command line: help, flags, settings and usage errors."""

import re
from pathlib import Path

import pytest

from harness.command import Exit, Railyard
from harness.trees import contents, make_tree

COMMANDS = ["save", "restore", "versions", "verify", "cp", "ls", "cat", "rm", "net show",
            "net check", "scavenge", "halt", "snapshot", "rollback", "prune", "pool create",
            "pool query", "pool destroy", "cont create", "cont list", "cont query", "cont destroy",
            "cont set-attr", "cont get-attr", "cont list-attrs", "cont del-attr", "mount",
            "unmount", "bench datagen", "bench train", "bench checkpoint"]
REFERENCE = Path(__file__).parents[2] / "docs/reference/commands.md"


def test_version(railyard: Railyard) -> None:
    assert re.fullmatch(r"railyard \d+\.\d+\.\d+\n", railyard("--version").text)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_an_example(railyard: Railyard, command: str) -> None:
    assert f"\n  {command} " in railyard("--help").text
    text = railyard(*command.split(), "--help").text
    assert text.startswith(f"Usage: railyard {command} ")
    assert f"Examples:\n  railyard {command} " in text
    assert "--endpoints" in text
    assert max(map(len, text.splitlines())) <= 100
    assert railyard("help", *command.split()).text == text


def test_the_reference_has_every_command_flag_and_exit_code(railyard: Railyard) -> None:
    reference, overview = REFERENCE.read_text(), railyard("--help").text
    for command in COMMANDS:
        assert f"| `{command} " in reference
        for flag in re.findall(r"^  (--?[a-z-]+)", railyard("help", *command.split()).text, re.M):
            assert flag in reference or f"  {flag}" in overview
    for code in Exit:
        assert re.search(rf"^\| (\d+, )?{code:d}[ ,]", reference, re.M)
        assert f" {code:d} " in overview


@pytest.mark.parametrize("words, culprit", [
    ([], "command"),
    (["net"], "command"),
    (["sav", "a", "b"], "sav"),
    (["save", "a"], "DIR CONTAINER"),
    (["save", "a", "b", "c"], "too many"),
    (["save", "a", "b", "--name"], "--name"),
    (["save", "a", "b", "--name", ""], "--name"),
    (["save", "a", "b", "--if-exists"], "--if-exists"),
    (["rm", "-r", ""], "empty"),
    (["cat", "a", "--json"], "--json"),
    (["ls", ".", "--memory", "lots"], "--memory"),
    (["ls", ".", "--strategy", "fastest"], "round_robin"),
    (["ls", ".", "--retry-count=-1"], "--retry-count"),
    (["ls", "s3://"], "s3://"),
    (["ls", "gs://bucket/key"], "gs://"),
    (["ls", "s3://lab", "--rails", "nosuch0"], "nosuch0"),
    (["ls", "s3://lab", "--endpoints", "http://127.0.0.{1..4:9"], "{"),
])
def test_usage_errors_name_the_culprit(railyard: Railyard, words: list[str], culprit: str) -> None:
    assert culprit in railyard.fails(Exit.INVALID, *words)


@pytest.mark.parametrize("words", [
    "--name save --memory 16M save small box",
    "save --name=save small --memory=16M box",
    "save small box --name save --memory 16M",
    "--name other save --name save -- small box",
])
def test_flags_go_anywhere(railyard: Railyard, small: Path, words: str) -> None:
    railyard(*words.split())
    assert railyard.version_names("box") == ["save"]


def test_arguments_are_taken_literally(railyard: Railyard, tmp_path: Path, out: Path) -> None:
    names = ["[a,b]", "ls", "help", "{}", "++", "-r", "--json"]
    make_tree(tmp_path, {name: b"x" for name in names})
    railyard("cp", "--", *names, f"{out}/")
    assert sorted(contents(out)) == sorted(names)


def test_a_flag_wins_over_its_variable(railyard: Railyard) -> None:
    misconfigured = railyard.with_env(RAILYARD_MEMORY="lots")
    assert "RAILYARD_MEMORY" in misconfigured.fails(Exit.INVALID, "ls", ".")
    misconfigured("ls", ".", "--memory", "16MiB")


def test_folders_need_no_s3_settings(railyard: Railyard, small: Path, out: Path) -> None:
    railyard.via("http://127.0.0.{1").with_env(AWS_PROFILE="absent")("cp", "-r", small, out)
    assert contents(out) == contents(small)
