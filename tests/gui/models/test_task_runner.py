"""`TaskRunner`, without Qt."""

import threading

import pytest

from napari_runlength_cbir.errors import CbirError


def start_blocked_task(runner, results, **options):
    """Start a task that runs until it is stopped. Return the event that marks its end."""
    started, finished = threading.Event(), threading.Event()

    def wait_for_stop(task):
        started.set()
        task.stop.wait()
        task.send_result(results.append, "early")
        finished.set()
        return "partial"

    runner.run_task("Waiting", wait_for_stop, results.append, **options)
    started.wait()
    return finished


def test_function_runs_in_thread_and_callback_on_main_thread(loop, runner):
    threads, busy_states = [], []
    runner.busy_changed.connect(busy_states.append)
    runner.run_task(
        "Running",
        lambda _: threading.current_thread(),
        lambda thread: threads.extend([thread, threading.current_thread()]),
    )
    loop.run_until_idle()
    assert [thread is threading.main_thread() for thread in threads] == [False, True]
    assert busy_states == [True, False]


def test_new_task_discards_running_and_queued_tasks(loop, runner):
    results = []
    start_blocked_task(runner, results)
    for value in range(3):
        runner.run_task("Running", lambda _, value=value: value, results.append)
    loop.run_until_idle()
    assert results == [2]


@pytest.mark.parametrize(
    ("is_partial", "expected", "status"),
    [(False, [], "Cancelled."), (True, ["early", "partial"], "")],
)
def test_cancel_delivers_only_partial_results(loop, runner, is_partial, expected, status):
    results = []
    finished = start_blocked_task(runner, results, returns_partial_result=is_partial)
    runner.cancel_task()
    finished.wait()
    loop.run_until_idle()
    assert (results, runner.status) == (expected, status)


def test_closed_runner_stops_its_task_and_accepts_no_other(loop, runner):
    results = []
    finished = start_blocked_task(runner, results)
    runner.close()
    runner.run_task("Running", lambda _: 1, results.append)
    finished.wait()
    loop.run_until_idle()
    assert not results and not runner.is_busy


def test_error_is_the_status_until_a_task_succeeds(loop, runner):
    def raise_error(_):
        raise CbirError("k must be >= 2, got 1")

    errors = []
    runner.run_task("Running", raise_error, pytest.fail, errors.append)
    loop.run_until_idle()
    assert (runner.status, runner.is_error, len(errors)) == ("k must be >= 2, got 1", True, 1)
    runner.run_task("Running", lambda _: 1, bool)
    loop.run_until_idle()
    assert (runner.status, runner.is_error) == ("", False)


def test_unexpected_exception_is_shown_and_raised(loop, runner):
    runner.run_task("Running", lambda _: 1 / 0, pytest.fail)
    with pytest.raises(ZeroDivisionError):
        loop.run_until_idle()
    assert runner.status.startswith("ZeroDivisionError") and not runner.is_busy
