"""A good checkpoint, or a user's file, outlives whatever was meant to follow it and failed."""

from pathlib import Path

import pytest

from harness.command import Railyard
from harness.gateway import Gateway
from harness.places import Place
from harness.python import Python
from harness.scavenging import die_after
from harness.scr import restarts_from
from lab.job import Job
from lab.states import OUTPUT, States

HELPERS = """
        def opened(container="box", cache="cache", **options):
            return railyard.Checkpointer(container, cache=cache, **options)
        def write(job, name, text):
            with job.checkpoint(name) as folder:
                (folder / "state").write_text(text)
            return folder
        def restarted(**options):
            with opened(**options) as job, job.restart() as found:
                return found.name, (found.folder / "state").read_text()
        def names():
            return [each.name for each in railyard.versions("box")]
"""


def test_an_unflushed_checkpoint_outlives_a_successor_that_was_unfinished(python: Python) -> None:
    python(HELPERS + """
        with opened(flush_every=0) as job:
            write(job, "good", "good")
            (write(job, "bad", "half") / "late").write_text("half")
            with raises(OSError, "given up"):
                job.wait()
        assert restarted(flush_every=0) == ("good", "good")
        with opened(flush_every=0) as job:
            (write(job, "worse", "half") / "late").write_text("half")
            with raises(OSError, "given up"):
                job.wait()
        assert restarted(flush_every=0) == ("good", "good")
    """)


def test_a_checkpoint_outlives_a_bad_one_of_its_name(python: Python) -> None:
    python(HELPERS + """
        import time
        with opened(allow_empty=True) as job:
            write(job, "latest", "good")
            folder = write(job, "latest", "half")
            while len(names()) < 2 or not Path("box/state").read_text() == "half":
                time.sleep(0.01)
            (folder / "late").write_text("half")
            with raises(OSError, "given up"):
                job.wait()
            assert names() == ["latest"] and Path("box/state").read_text() == "good"
            with job.checkpoint("latest"):
                pass
        railyard.restore("box", "out", name=names()[0])
        assert Path("out/state").read_text() == "good"
        with opened() as job:
            write(job, "latest", "better")
        assert names() == ["latest"] and restarted(cache="new") == ("latest", "better")
    """)


def test_a_killed_job_does_not_restart_from_what_it_was_still_writing(
        python: Python, railyard: Railyard) -> None:
    python(HELPERS + """
        job = opened(flush_every=0)
        write(job, "good", "good")
        (write(job, "bad", "half") / "late").write_text("half")
        os._exit(0)
    """)
    python(HELPERS + """
        import shutil
        shutil.copytree("cache", "copy")
        assert restarted(cache="copy", global_restart=True) == ("good", "good")
        shutil.rmtree("box")
        with opened(flush_every=0) as job, job.restart() as found:
            assert found.name == "good"
            (found.folder / "reader.lock").touch()
        assert restarted(flush_every=0) == ("good", "good")
    """)
    railyard.start("scavenge", "cache", "box").process.communicate()
    assert railyard.version_names("box") == ["good"]


def test_a_cached_checkpoint_is_preferred_to_a_stored_one_that_was_unfinished(
        python: Python) -> None:
    python(HELPERS + """
        with opened(flush_every=2, cache_size=2) as job:
            write(job, "good", "good")
            folder = write(job, "bad", "half")
            job.wait()
            (folder / "late").write_text("half")
            with raises(OSError, "given up"):
                job.wait()
        assert names() == ["good"]
    """)


def test_an_unflushed_checkpoint_outlives_an_output_of_its_name(cached_job: Job,
                                                                states: States) -> None:
    job = cached_job.with_env(SCR_FLUSH="10")
    job.succeed(states.write("step"), states.write("step", "plot", "plot-@", flags=OUTPUT))
    job.wipe("abcd")
    restarts_from(job, states, "step")


def test_a_file_that_was_never_routed_spoils_no_checkpoint(cached_job: Job, states: States) -> None:
    with cached_job.start("init start c 1", states.load("c"),
                          "write c/state-@ await go complete await never") as run:
        run.wait_for("write", 1)
        [written] = cached_job.cache("a").rglob("state-0")
        written.with_suffix(".lock").touch()
        (cached_job.prefix / "go").touch()
        run.wait_for("complete", 1)
    restarts_from(cached_job, states, "c")


def test_a_rebuild_keeps_the_cache_within_its_size(cached_job: Job, states: States) -> None:
    cached_job.run("init", states.write("old"), states.write("new"))
    cached_job.on("abcx").run("init have")
    assert sorted(path.parent.name for path in cached_job.cache("a").rglob("state-0")) == [
        "new", "new"]


def test_moving_an_unflushed_output_evicts_no_checkpoint(cached_job: Job, states: States) -> None:
    job = cached_job.with_env(SCR_FLUSH_ASYNC="1", SCR_FLUSH_ASYNC_BW="1000")
    die_after(job, states.write("c"), states.write("plot", flags=OUTPUT))
    restarts_from(cached_job.on("dcba"), states, "c")


def test_a_damaged_completion_marker_is_no_first_run(python: Python) -> None:
    python(HELPERS + """
        with opened(flush_every=0) as job:
            marker = write(job, "only", "state").parent / "dataset"
        marker.unlink()
        marker.write_text("damaged")
        with opened() as job, raises(OSError, "start-afresh"), job.restart():
            pass
    """)


def test_a_cached_checkpoint_is_not_offered_while_the_store_is_away(
        python: Python, s3: Place, gateway: Gateway) -> None:
    python(HELPERS + """
        for cache, step in (("here", "old"), ("elsewhere", "new")):
            with opened(args[0], cache) as job:
                write(job, step, step)
    """, s3 / "box")
    gateway.hang()
    python.via(gateway)(HELPERS + """
        with raises(OSError):
            restarted(container=args[0], cache="here", transaction_timeout="1s")
    """, s3 / "box")


def test_a_second_restart_is_not_a_first_run(python: Python) -> None:
    python(HELPERS + """
        with opened() as job:
            write(job, "one", "state")
            with raises(ValueError, "make a new one"), job.restart():
                pass
        with opened() as job:
            with job.restart() as found:
                assert found.name == "one"
            with raises(ValueError, "make a new one"), job.restart():
                pass
    """)


def test_links_spare_a_file_that_the_job_did_not_name(python: Python) -> None:
    python(HELPERS + """
        os.mkdir("box")
        Path("box/state").write_text("mine")
        with opened(keep=1) as job:
            for step in "123":
                write(job, step, step)
        assert Path("box/state").read_text() == "mine" and restarted(cache="new") == ("3", "3")
    """)


@pytest.mark.parametrize("is_newer", [False, True], ids=["older", "newer"])
def test_links_replace_a_routed_file_unless_it_is_newer(cached_job: Job, states: States,
                                                        is_newer: bool) -> None:
    job = cached_job.with_env(SCR_FLUSH="5")
    named = job.prefix / "state-0"
    named.write_text("mine")
    with job.start("init", states.write("c", "c", "state-@"), "await go finalize") as run:
        run.wait_for("complete", 1)
        if is_newer:
            named.write_text("mine")
        (job.prefix / "go").touch()
        run.finish()
    assert named.read_bytes() == (b"mine" if is_newer else states.content("c", 0))


def test_no_route_leads_into_a_saved_version(job: Job, railyard: Railyard, small: Path) -> None:
    railyard("save", small, job.prefix, "--name=saved")
    outcome = job.run("init route saved/meta finalize")
    assert outcome.failures == [["route"]] * 4 and "'saved'" in outcome.messages[0]
