"""Passes a second SIGINT on to the workers, which uvicorn's supervisor does not."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# Between two signals to one worker, so that it takes them in the order in which they were sent.
SIGNAL_GAP_SECONDS = 0.1


@contextmanager
def relay_to_workers() -> Iterator[None]:
    """In this block, a SIGINT that follows another signal to stop makes the workers stop at once.

    A terminal signals every worker itself, but `kill` and Docker signal this process alone.
    """
    if sys.platform == "win32":
        # There, Ctrl-C always reaches them all.
        yield
        return
    # The supervisor owns the handlers. Whoever handles a signal, Python writes its number here.
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    relay = threading.Thread(target=_relay, args=[reader], daemon=True)
    relay.start()
    previous = signal.set_wakeup_fd(writer.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        writer.close()
        relay.join()
        reader.close()


def _relay(signal_numbers: socket.socket) -> None:
    is_stopping = False
    while received := signal_numbers.recv(1):
        if is_stopping and received[0] == signal.SIGINT:
            # The supervisor may not have sent its own SIGTERM yet.
            _signal_workers(signal.SIGTERM)
            time.sleep(SIGNAL_GAP_SECONDS)
            _signal_workers(signal.SIGINT)
        elif received[0] in (signal.SIGINT, signal.SIGTERM):
            is_stopping = True


def _signal_workers(number: int) -> None:
    for worker in multiprocessing.active_children():
        assert worker.pid, "an active child has been started"
        with suppress(ProcessLookupError):
            os.kill(worker.pid, number)
