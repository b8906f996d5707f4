"""SCR's settings, .scrconf, descriptors and SCR_Config."""

import shlex
import time
from dataclasses import replace
from pathlib import Path

from harness.scr import restarts_from
from lab.job import Job
from lab.states import OUTPUT, States


def config(*texts: str) -> str:
    return " ".join(f"config {shlex.quote(text)}" for text in texts)


def test_the_environment_wins_over_the_file_and_that_over_the_application(job: Job) -> None:
    (job.prefix / ".scrconf").write_bytes(
        b"\xef\xbb\xbf# Saved on Windows\r\n\r\n  SCR_FLUSH = 2  # why not\r\nscr_set_size=3\r\n"
        b'SCR_CURRENT="${WHERE} b/$WHERE/\\$x"\r\nCKPT=0\tTYPE=RS  SET_SIZE = 16')
    outcome = job.on("a").with_env(SCR_FLUSH="1", WHERE="a").run(
        config("SCR_FLUSH=7", "SCR_SET_SIZE=7", "SCR_CACHE_SIZE =7", "SCR_FETCH=0", "SCR_FETCH=",
               "STORE= /ssd GROUP = NODE COUNT  =1", "STORE=/ssd COUNT=3", ""), "config -",
        config("SCR_FLUSH", "SCR_SET_SIZE", "SCR_CACHE_SIZE", "SCR_FETCH", "SCR_CURRENT",
               "CKPT=0 SET_SIZE", "CKPT=1 TYPE", "STORE", "STORE=/ssd COUNT", "STORE=/ssd GROUP",
               "STORE=", "STORE"))
    assert outcome.answers("config") == ["NULL"] * 9 + [
        "1", "3", "7", "NULL", "a b/a/$x", "16", "NULL", "/ssd", "3", "NODE", "NULL", "NULL"]
    assert outcome.messages == []


def test_the_sites_file_gives_way_to_all_others(job: Job, tmp_path: Path) -> None:
    (tmp_path / "scr.conf").write_text("SCR_FLUSH=1\nSCR_SET_SIZE=4\nSCR_CACHE_SIZE=5\n"
                                       "SCR_CONF_FILE=$WHERE/own\nSTORE=/ssd COUNT=6")
    (tmp_path / "own").write_text("SCR_FLUSH=2\n")
    job = job.with_env(RAILYARD_SCR_CONF=str(tmp_path / "scr.conf"), WHERE=str(tmp_path))
    questions = config("SCR_FLUSH", "SCR_SET_SIZE", "SCR_CACHE_SIZE", "STORE=/ssd COUNT")
    outcome = job.run(config("SCR_SET_SIZE=3"), questions, "init", questions, "finalize")
    assert outcome.answers("config", rank=3) == ["NULL"] + ["2", "3", "5", "6"] * 2

    (tmp_path / "scr.conf").unlink()
    outcome = job.run("init")
    assert outcome.failures == [["init"]] * 4 and "scr.conf" in outcome.messages[0]


def test_an_unsupported_setting_gets_one_warning(job: Job, tmp_path: Path) -> None:
    (tmp_path / "site.conf").write_text("SCR_LOG_ENABLE=1\nCKPT=0 TYPE=RS\nSCR_CNTL_BASE=/$NONE\n")
    outcome = job.with_env(SCR_CONF_FILE=str(tmp_path / "site.conf"), SCR_HALT_EXIT="1",
                           SCR_FLUSH_TYPE="BBAPI", SCR_JOB_ID="7").succeed(config("SCR_LOG_ENABLE"))
    assert outcome.answers("config", rank=3) == ["1"]
    assert [message.split()[1] for message in outcome.messages] == [
        "CKPT", "SCR_FLUSH_TYPE=BBAPI", "SCR_HALT_EXIT", "SCR_LOG_ENABLE"]


def test_a_bad_setting_on_one_rank_fails_all(job: Job) -> None:
    outcome = replace(job, own_variables={2: {"SCR_FLUSH": "often"}}).run("init")
    assert outcome.failures == [["init"]] * 4
    [message] = outcome.messages
    assert "rank 2" in message and "SCR_FLUSH=often" in message


def test_each_bad_setting_is_named(job: Job, tmp_path: Path) -> None:
    files = {
        "line": (b"\n# fine\nexport SCR_FLUSH=1\n", "line:3"),
        "two": (b"SCR_FLUSH=1 SCR_FETCH=0\n", "one setting a line"),
        "quoted": (b'CKPT="0 TYPE=RS"\n', "quote each value"),
        "wide": ("SCR_FLUSH=1\n".encode("utf-16"), "UTF-16"),
        "unset": (b"SCR_PREFIX=/scratch/$NO_SUCH\n", "$NO_SUCH"),
        "type": (b"SCR_COPY_TYPE=FILE\nCKPT=0 TYPE=RAID\n", "type:2: TYPE=RAID"),
        "sparse": (b"SCR_COPY_TYPE=FILE\nCKPT=0 INTERVAL=2\n", "INTERVAL=1"),
        "group": (b"SCR_GROUP=RACK\nGROUPS=a RACK=1\n", "GROUPS=b RACK="),
        "rate": (b"SCR_FLUSH_ASYNC_BW=-1\n", "SCR_FLUSH_ASYNC_BW=-1"),
        "bucket": (b"SCR_PREFIX=s3://lab/run\n", "RAILYARD_CONTAINER"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_bytes(content)
    outcome = job.on("ab").run(
        *(f"config SCR_CONF_FILE=../{name} init" for name in [*files, "absent"]))
    causes = [cause for _, cause in files.values()] + ["absent"]
    assert outcome.failures == [["init"] * len(causes)] * 2
    assert len(outcome.messages) == len(causes)
    assert all(cause in message for cause, message in zip(causes, outcome.messages)), outcome


def test_scr_can_be_turned_off(job: Job) -> None:
    outcome = job.on("ab").with_env(SCR_ENABLE="0").run("init start c 1 route f complete need")
    assert outcome.failures == [["init", "start", "complete", "need"]] * 2
    assert outcome.answers("route") == ["f"] and outcome.answers("need") == ["0"]
    assert len(outcome.messages) == 1 and list(job.prefix.iterdir()) == []


def test_descriptors_choose_the_store_and_the_failure_group(cached_job: Job,
                                                            states: States) -> None:
    (cached_job.prefix / ".scrconf").write_text("""
        SCR_COPY_TYPE=FILE
        GROUPS=a POWER=1
        GROUPS=b POWER=1
        GROUPS=c POWER=2
        GROUPS=d POWER=2
        STORE=$SCR_CACHE_BASE/ram/ GROUP=NODE COUNT=2
        CKPT=0 STORE=$SCR_CACHE_BASE/ram TYPE=SINGLE
        CKPT=1 STORE=$SCR_CACHE_BASE/ssd TYPE=PARTNER INTERVAL=2 GROUP=POWER
        CKPT=2 INTERVAL=100 OUTPUT=1 BYPASS=1
        """)
    outcome = cached_job.succeed(*(states.write(f"c{number}") for number in (1, 2, 3)),
                                 states.write("plot", flags=OUTPUT))
    first, second, third, plot = map(Path, outcome.answers("write"))
    cache = cached_job.cache("a")
    assert first.is_relative_to(cache / "ram") and third.is_relative_to(cache / "ram")
    assert second.is_relative_to(cache / "ssd") and plot.is_relative_to(cached_job.prefix)
    assert first.exists() and outcome.messages == []
    cached_job.wipe("ab")
    restarts_from(cached_job, states, "c2")


def test_the_rules_for_checkpointing_and_leaving(job: Job) -> None:
    def session(*settings: str) -> str:
        return f"{config(*settings)} init need need need should-exit finalize"

    in_an_hour = f"SCR_END_TIME={int(time.time()) + 3600}"
    outcome = job.on("ab").run(
        session(), session("SCR_CHECKPOINT_INTERVAL=3"), session("SCR_CHECKPOINT_SECONDS=3600"),
        session("SCR_CHECKPOINT_OVERHEAD=2.5"), session(in_an_hour, "SCR_HALT_SECONDS=60"),
        session(in_an_hour, "SCR_HALT_SECONDS=7200"))
    assert not any(outcome.failures), outcome.messages
    assert "".join(outcome.answers("need", rank=1)) == "000" "001" "000" "111" "000" "111"
    assert "".join(outcome.answers("should-exit", rank=1)) == "000001"
