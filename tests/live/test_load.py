"""The load test at a small size: which calls fail, never how fast they are. `cargo test` builds it."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from replica import PATIENCE_SECONDS, binary


def loadtest(arguments):
    """Gives the exit code and the output."""
    program = Path(binary()).parent / "examples" / "loadtest"
    command = [program, *arguments.split(), f"--landfall={binary()}", "--nodes=50", "--check"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as process:
        try:
            printed, _ = process.communicate(timeout=4 * PATIENCE_SECONDS)
        finally:
            # After a timeout, its servers must go with it.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    print(printed)
    return process.returncode, printed


def number(pattern, printed):
    return int(re.search(pattern, printed)[1])


def test_a_run_completes_every_call_while_deltas_arrive():
    code, printed = loadtest("run --rate=100 --seconds=2 --deltas=100 --deadline=30s")
    assert code == 0
    assert "200 planned, 200 sent: 200 Ok\n" in printed
    assert number(r"deltas +(\d+) applied", printed) > 0


@pytest.mark.parametrize("method", ["health", "score", "spread", "volume", "claim", "filter", "explain", "forecast"])
def test_each_method_is_answered(method):
    code, printed = loadtest(f"run --method={method} --rate=10 --seconds=0.5 --deadline=30s")
    assert code == 0
    assert "5 planned, 5 sent: 5 Ok\n" in printed


def test_calls_past_their_deadline_are_counted_and_fail_the_check():
    code, printed = loadtest("run --rate=100 --seconds=0.5 --deadline=1us")
    assert code == 1
    assert number(r"failed calls +(\d+) +none +MISSED", printed) == 50


def test_behind_a_proxy_a_rolling_restart_fails_no_call_and_a_kill_only_those_in_flight():
    code, printed = loadtest("proxy --rate=100 --seconds=2 --deadline=30s")
    assert code == 0
    assert number(r"rolling restart.*\n.* sent: (\d+) Ok\n", printed) > 0
    assert number(r"(\d+) that were in flight", printed) > 0, "the kill caught no call, so it showed nothing"
