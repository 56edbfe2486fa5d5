"""Another thread, which acts while a compiled function waits inside a primitive."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import minigrad as mg


class Visitor:
    def __init__(self):
        self.is_due, self.has_left = threading.Event(), threading.Event()
        self.has_left.set()
        self.pause = mg.primitive(lambda g, out, x: g)(self._let_in)

    def _let_in(self, x):
        self.is_due.set()
        assert self.has_left.wait(60)
        return x

    @contextmanager
    def visiting(self, action):
        """Call `action` on another thread, at the first pause in the block."""

        def visit():
            try:
                assert self.is_due.wait(10)
                action()
            finally:
                self.has_left.set()

        self.is_due.clear()
        self.has_left.clear()
        with ThreadPoolExecutor(1) as pool:
            visited = pool.submit(visit)
            yield
            visited.result()
