"""`railyard halt`."""

import time
from datetime import datetime

import pytest

from harness.command import Exit, Railyard
from harness.places import Place

NONE = {"now": False, "checkpoints": None, "after": None, "before": None, "margin_seconds": None}


def test_conditions_add_up_until_they_are_cleared(store: Place, railyard: Railyard) -> None:
    box = store / "box"
    first = railyard("halt", box, "--checkpoints=3")
    assert first.text == "halt after 3 more checkpoints\n" and "had no container" in first.stderr
    assert railyard("halt", box, "--before=@2000000000", "--seconds=5m").stderr == ""
    railyard("halt", box, "--checkpoints=2")
    expected = {**NONE, "checkpoints": 2, "before": "2033-05-18T03:33:20Z", "margin_seconds": 300}
    assert railyard.json("halt", box, "--list") == expected
    assert railyard.json("halt", box) == {**expected, "now": True}
    assert railyard("halt", box, "--list", "--quiet").text.splitlines() == [
        "halt at the next chance", "halt after 2 more checkpoints",
        "halt 300 s before 2033-05-18T03:33:20Z"]
    assert railyard.json("halt", box, "--clear", "--checkpoints=9") == {**NONE, "checkpoints": 9}
    railyard("halt", box, "--clear")
    assert railyard("halt", box, "--list").text == "no halt is set\n"


def after(railyard: Railyard, text: str) -> str:
    return str(railyard.with_env(TZ="EST5").json("halt", "box", "--after", text)["after"])


@pytest.mark.parametrize("text", [
    "2031-01-31T14:30:00Z", "2031-01-31T09:30", "2031-01-31 09:30:00", "2031-01-31t14:30z",
    "2031-01-31T15:30:00.250+01:00", "2031-01-31 06:30:00 -0800", "2031-01-31 14:30 UTC",
    "20310131T143000Z", "@1927636200", " 2031-02-01T00:00+09:30 ",
])
def test_ways_to_write_one_time(railyard: Railyard, text: str) -> None:
    assert after(railyard, text) == "2031-01-31T14:30:00Z"


@pytest.mark.parametrize("text, least, most", [
    ("+90", 90, 90), ("+1h30m", 5400, 5400), ("+2d", 172_800, 172_800), ("+1:00:30", 3630, 3630),
    ("00:00", 0, 86_400), ("23:59:59", 0, 86_400),
])
def test_times_from_now(railyard: Railyard, text: str, least: int, most: int) -> None:
    begun = int(time.time())
    assert begun + least <= datetime.fromisoformat(after(railyard, text)).timestamp() <= (
        time.time() + most)


def test_a_time_of_day_is_local(railyard: Railyard) -> None:
    assert after(railyard, "9:15").endswith("T14:15:00Z")


@pytest.mark.parametrize("flag", [
    "--after=2031-02-30T10:00", "--after=01/02/2031", "--after=1927636200", "--after=25:00",
    "--after=2031-01-31T09:30 EST", "--after=9999-01-01", "--after=+1h30", "--after=+1:30",
    "--after=9:30pm", "--before=soon", "--checkpoints=-1", "--checkpoints=99999999999",
    "--seconds=x",
])
def test_a_bad_value_changes_nothing(railyard: Railyard, flag: str) -> None:
    railyard("halt", "box", "--checkpoints=1")
    assert flag.partition("=")[2] in railyard.fails(Exit.INVALID, "halt", "box", "--clear", flag)
    assert railyard.json("halt", "box", "--list") == {**NONE, "checkpoints": 1}
