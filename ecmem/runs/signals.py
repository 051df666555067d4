"""Putting off Ctrl-C, SIGTERM and SIGHUP until the run is at a point that can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that fills when a signal comes. On the way out, the signal takes effect.

    A second Ctrl-C interrupts at once.
    """
    received: list[int] = []

    def remember(number: int, _frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    numbers = [signal.SIGINT, signal.SIGTERM] if in_main else []
    hangup = getattr(signal, "SIGHUP", None)  # Windows has none, and nohup ignores it
    if in_main and hangup and signal.getsignal(hangup) != signal.SIG_IGN:
        numbers.append(hangup)
    earlier = {number: signal.signal(number, remember) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
