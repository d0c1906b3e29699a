"""Messages on their way from the jobs to the user."""

import sys
from contextlib import suppress

from tokenshard import console
from tokenshard.engine.messages import Inbox, Outbox, Report
from tokenshard.terminal.transcript import Transcript


def shown(inbox, capsys):
    with suppress(SystemExit), Transcript().hearing():
        console.warn("from the main process")
        inbox.deliver("note", "error", "result", "warning")
        sys.exit(1)
    return capsys.readouterr().err.splitlines()


def watching(folder):
    inbox = Inbox(folder)
    inbox.is_watched = True
    inbox.reset()
    return inbox


def test_each_warning_is_shown_once_before_what_was_built(tmp_path, capsys):
    for job in "ab":
        with console.heard_by(Outbox(tmp_path, job)):
            console.conclude("built")
            console.warn("from the main process")
            console.warn("of \x1b[2J and \udcff")
            console.error("failed")
    assert not capsys.readouterr().err
    assert shown(Inbox(tmp_path), capsys) == [
        "Warning: from the main process",
        r"Warning: of \x1b[2J and \udcff",
        "built",
        "Error: failed",
    ]
    assert shown(Inbox(tmp_path), capsys) == ["Warning: from the main process"]


def test_the_next_run_shows_the_warnings_of_a_killed_one(tmp_path, capsys):
    with console.heard_by(Outbox(tmp_path, "job")):
        console.warn("unseen")
        console.error("mended since")
    (inbox := Inbox(tmp_path)).reset()
    assert shown(inbox, capsys) == ["Warning: from the main process", "Warning: unseen"]


def test_a_message_that_cannot_be_left_is_printed(tmp_path, capsys):
    (tmp_path / "messages").touch()
    with console.heard_by(Outbox(tmp_path, "job")):
        console.warn("the disk is full")
    assert capsys.readouterr().err == "Warning: the disk is full\n"


def test_a_job_prints_its_notes_unless_it_is_watched(tmp_path, capsys):
    with console.heard_by(Outbox(tmp_path, "job")):
        console.say("at once")
    inbox = watching(tmp_path)
    with console.heard_by(Outbox(tmp_path, "job")):
        console.say("through the main process")
    assert capsys.readouterr().err == "at once\n"
    assert shown(inbox, capsys)[0] == "through the main process"


def test_a_job_reports_its_whole_work_and_not_one_file_of_it(tmp_path):
    inbox = watching(tmp_path)
    with console.heard_by(outbox := Outbox(tmp_path, "job")):
        console.Progress("Fetching", 100).advance(40)
        console.Progress("Downloading one file", 30).advance(10)
    outbox.report()
    assert inbox.last_report("job") == Report("Fetching", 40, 100, "bytes")
    assert inbox.reports(["job"]) == {}


def test_a_slow_start_gives_no_estimate(capsys, monkeypatch):
    monkeypatch.setattr(console.Progress, "INTERVAL", 0)
    console.Progress("Encoding", 2**20).advance(27)
    assert capsys.readouterr().err == "Encoding: 27 B of 1.0 MiB\n"
