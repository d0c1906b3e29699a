"""Stages and their display, on a made-up clock."""

import random
import re
from pathlib import Path

import pytest
from rich.console import Console

from tokenshard import SNAKEFILE
from tokenshard.console import Progress
from tokenshard.engine.messages import Report
from tokenshard.terminal import failures
from tokenshard.terminal.display import LogDisplay, picture
from tokenshard.terminal.stages import TITLES, Job, Pace, Stage
from tokenshard.units import format_duration

MIB = 2**20


def test_every_rule_with_a_job_has_a_title():
    text = "".join(path.read_text() for path in Path(SNAKEFILE).parent.glob("rules/*.smk"))
    rules = re.findall(r"^(?:use rule any_task as|checkpoint) (\w+)", text, re.MULTILINE)
    assert set(rules) == TITLES.keys()


def encoding(*weights, name="web_gpt2"):
    jobs = [Job("encode", f"plan/datasets/{name}", str(n), weight=w) for n, w in enumerate(weights)]
    stage = Stage(jobs[0], 0)
    for job in jobs:
        stage.add(job)
    return stage, jobs


def halfway(name="web_gpt2"):
    """A stage that has done 10 MiB a second for 50 s."""
    stage, _ = encoding(1, name=name)
    for now in range(1, 51):
        stage.update({"0": Report("", 10 * now * MIB, 1000 * MIB, "bytes")}, now)
    return stage


@pytest.mark.parametrize("seed", range(20))
def test_a_stage_never_goes_backwards_though_jobs_restart_and_join(seed):
    rng = random.Random(seed)
    stage, jobs = encoding(*(rng.randint(1, 9) for _ in range(6)))
    seen = []
    for now in range(200):
        if now == 20:
            jobs.append(Job("encode", "", "late", weight=30))
            stage.add(jobs[-1])
        if now > 20 and rng.random() < 0.1 and len(jobs) > 1:
            stage.finish(jobs.pop(0), None, 100, now)
        stage.update(
            {job.name: Report("", rng.randrange(101), 100, "bytes") for job in jobs[:2]}, now
        )
        seen.append(stage.fraction)
    assert seen == sorted(seen) and seen[-1] < 1


def test_jobs_count_by_their_size():
    stage, (small, large) = encoding(1, 9)
    stage.finish(small, None, 0, 1)
    stage.update({large.name: Report("", 1, 3, "bytes")}, 1)
    assert stage.fraction == pytest.approx(0.4)


def test_a_queue_and_a_slow_start_do_not_enter_the_estimate():
    pace = Pace()
    for now in range(600):
        pace.record(now, 0, 0)
    for now in range(600, 605):
        pace.record(now, (now - 599) * 1e-6, 27 * (now - 599))
        assert pace.estimate(now) is None
    for now in range(605, 655):
        pace.record(now, (now - 604) / 100, (now - 604) * MIB)
    assert pace.estimate(654) == pytest.approx((MIB, 50))
    assert pace.estimate(800) is None  # It has stalled.


def test_a_step_is_titled_by_what_it_is_doing():
    stage = Stage(job := Job("train_tokenizer", "bpe4096", "log", is_step=True), 0)
    stage.add(job)
    stage.update({"log": Report("Merging words", 300, 1000, "merges")}, 1)
    assert (stage.title, stage.fraction) == ("Merging words", 0.3)
    stage.update({"log": Report("Merging words", 1000, 1000, "merges")}, 2)
    assert (stage.title, stage.fraction) == ("Training", None)


def rows(status, stages, now, width, height):
    drawn = Console(width=width).render_lines(picture(status, stages, now, width, height))
    return ["".join(segment.text for segment in line).rstrip() for line in drawn]


def test_a_row_gives_stage_rate_and_time_left():
    row, status = rows("1 job under way", [halfway()], 50, 100, 20)
    assert row.startswith("Encoding web_gpt2 ")
    assert row.endswith(" 50%  10.0 MiB/s  50 s left")
    assert status == "[50 s] 1 job under way"


def test_merging_promises_no_time(capsys, monkeypatch):
    stage, _ = encoding(1)
    for now in range(1, 51):
        stage.update({"0": Report("", 10 * now, 1000, "merges")}, now)
    assert rows("", [stage], 50, 100, 20)[0].endswith(" 50%")
    monkeypatch.setattr(Progress, "INTERVAL", 0)
    Progress("Merging words", 900, "merges").advance(450)
    assert capsys.readouterr().err == "Merging words: 450 merges of 900 merges\n"


@pytest.mark.parametrize("width", [1, 20, 40, 60, 80, 200])
@pytest.mark.parametrize("height", [0, 3, 50])
def test_the_display_fits_the_terminal(width, height):
    stages = [halfway(f"\x1b[2J\n{'long' * 20}_sp{n}") for n in range(30)]
    lines = rows("30 jobs under way", stages, 50, width, height)
    assert len(lines) <= max(min(height, 11), 1)
    assert all(len(line) <= width and line.isprintable() for line in lines)
    if width >= 40 and height:
        assert "_sp0" in lines[0] and "50 s left" in lines[0]


def test_a_log_gets_few_lines(capsys):
    log, stage = LogDisplay(), halfway()
    log.draw("", [stage], 50)
    assert capsys.readouterr().err == "[50 s] Encoding web_gpt2: 50%, 10.0 MiB/s, 50 s left\n"
    log = LogDisplay()
    for now in range(3600):
        log.draw("", [stage], now)
    assert len(capsys.readouterr().err.splitlines()) == 9


@pytest.mark.parametrize(
    ("message", "cluster_log", "cause"),
    [
        ("Command 'x' died with <Signals.SIGKILL: 9>.", "", "killed (SIGKILL)"),
        ("Command 'x' returned non-zero exit status 137.", "", "killed (SIGKILL)"),
        ("Command 'x' returned non-zero exit status 139.", "", "ended by SIGSEGV"),
        ("Command 'x' returned non-zero exit status 127.", "", "exit status 127"),
        ("SLURM status is: 'TIMEOUT'.", "7.log", "'TIMEOUT'.\nIts log is 7.log"),
    ],
)
def test_a_job_that_could_not_speak_is_given_a_cause(message, cluster_log, cause):
    logs = filter(None, ["absent.log", cluster_log])
    text = failures.cause("Encoding web_gpt2", "encode", [*logs], message)
    assert text.startswith("Encoding web_gpt2: ") and cause in text


def test_durations():
    shown = [format_duration(seconds) for seconds in (0.4, 59.6, 599, 601, 3599, 90000)]
    assert shown == ["0 s", "1 min 0 s", "9 min 59 s", "10 min", "1 h 0 min", "25 h 0 min"]
