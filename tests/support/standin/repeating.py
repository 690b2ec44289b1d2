"""Keeping a stand-in's files up to date, as its driver would."""

import threading
from contextlib import contextmanager


@contextmanager
def repeating(write, pause_seconds):
    """Call `write` once before the block begins, and then again and again until it ends."""
    stop = threading.Event()

    def keep_writing():
        while not stop.wait(pause_seconds):
            write()

    write()
    (thread := threading.Thread(target=keep_writing)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
