"""Shows a run's progress as a bar, and turns Ctrl-C into a stop request."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

DELAY_SECONDS = 1  #: A phase that ends sooner gets no bar.


class _ProgressBar:
    """One bar for each phase of the run."""

    def __init__(self) -> None:
        self.bar: Any = None
        self.phase: tuple[str, int] | None = None

    def update(self, unit: str, completed_count: int, total_count: int, metrics: str) -> None:
        from tqdm.auto import tqdm  # in a notebook this imports widgets, which is slow

        if self.phase != (unit, total_count) or completed_count < self.bar.n:
            self.close()
            self.phase = unit, total_count
            options: dict[str, Any] = {"delay": DELAY_SECONDS, "leave": False, "miniters": 1}
            self.bar = tqdm(desc=unit, total=total_count or None, initial=completed_count, **options)
        self.bar.set_postfix_str(metrics, refresh=False)
        self.bar.update(completed_count - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


@contextmanager
def monitor_progress(show_bar: bool) -> Iterator[Callable[[Any, bytes, int, int, bytes], bool]]:
    """Yields MfpRunRequest.report_progress.

    An exception cannot cross the C library, so one that a signal handler or the bar raises stops the run, and
    is raised again on leaving this context.
    """
    bar = _ProgressBar()
    exceptions: list[BaseException] = []
    previous_handler = signal.getsignal(signal.SIGINT)

    def defer_interrupt(number: int, frame: FrameType | None) -> None:
        try:
            previous_handler(number, frame)  # type: ignore[misc, operator]
        except BaseException as exception:  # noqa: BLE001
            exceptions.append(exception)

    def report_progress(_: Any, unit: bytes, completed_count: int, total_count: int, metrics: bytes) -> bool:
        try:
            if show_bar:
                bar.update(unit.decode(), completed_count, total_count, metrics.decode(errors="replace"))
        except BaseException as exception:  # noqa: BLE001
            exceptions.append(exception)
        return bool(exceptions)

    handles_signals = callable(previous_handler) and threading.current_thread() is threading.main_thread()
    if handles_signals:
        signal.signal(signal.SIGINT, defer_interrupt)
    try:
        yield report_progress
    finally:
        if handles_signals:
            signal.signal(signal.SIGINT, previous_handler)
        bar.close()
    if exceptions:
        raise exceptions[0]
