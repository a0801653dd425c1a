"""Streams, events and graphs.

All work runs at once, but counts as unfinished until the host has waited for it. Vector clocks record which work is
ordered after which, so that a copy that would race on a real GPU is an error here.
"""

import itertools
import threading
import weakref

from tests.emulator.machine import machine

_lock = threading.RLock()
_numbers = itertools.count(1)
_finished = {}  # by stream, how much of its work the host has waited for
_on_finish = []  # (ticket, function) for work whose effect the host may see only after a wait
_blocking_streams = weakref.WeakSet()


def _merge(clock, other):
    for stream, count in other.items():
        clock[stream] = max(clock.get(stream, 0), count)


def _wait_for(clock):
    """Mark all work up to a vector clock as finished, and count a wait if any of it was not."""
    with _lock:
        if any(count > _finished.get(stream, 0) for stream, count in clock.items()):
            machine.waits += 1
        _merge(_finished, clock)
        due = [function for ticket, function in _on_finish if is_finished(ticket)]
        _on_finish[:] = [entry for entry in _on_finish if not is_finished(entry[0])]
        for function in due:
            function()


def is_finished(ticket):
    stream, count = ticket
    return _finished.get(stream, 0) >= count


def when_finished(ticket, function):
    with _lock:
        _on_finish.append((ticket, function))


class _CurrentStreams(threading.local):
    def __init__(self):
        self.stack = []


_current = _CurrentStreams()


class Stream:
    """Stands in for `cupy.cuda.Stream`. `clock` has, for each stream, how much of its work this one follows."""

    def __init__(self, non_blocking=False):
        self.ptr, self.is_non_blocking = next(_numbers), non_blocking
        self.clock, self.captured = {}, None
        if not non_blocking:
            _blocking_streams.add(self)

    def __enter__(self):
        _current.stack.append(self)
        return self

    def __exit__(self, *_):
        _current.stack.pop()

    def enqueue(self):
        """Return a ticket, (stream, count), for one more piece of work.

        As in CUDA, the default stream and the blocking ones wait for each other.
        """
        with _lock:
            if not self.is_non_blocking:
                for other in list(_blocking_streams) if self is default_stream else [default_stream]:
                    _merge(self.clock, other.clock)
            self.clock[self.ptr] = self.clock.get(self.ptr, 0) + 1
            return self.ptr, self.clock[self.ptr]

    def follows(self, ticket):
        """Return whether new work on this stream begins only after the ticket's work has ended."""
        stream, count = ticket
        return is_finished(ticket) or self.clock.get(stream, 0) >= count

    @property
    def done(self):
        return all(map(is_finished, list(self.clock.items())))

    def synchronize(self):
        assert self.captured is None, "a stream cannot be waited for while it is captured"
        _wait_for(self.clock)

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        with _lock:
            _merge(self.clock, event.clock)

    def begin_capture(self):
        assert self is not default_stream, "the default stream cannot be captured"
        self.captured = []

    def end_capture(self):
        launches, self.captured = self.captured, None
        return Graph(launches)


default_stream = Stream()


def get_current_stream():
    return _current.stack[-1] if _current.stack else default_stream


def refuse_in_capture():
    assert get_current_stream().captured is None, "only kernel launches may be captured"


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.clock = {}

    def record(self, stream=None):
        refuse_in_capture()
        with _lock:
            self.clock = dict((stream or get_current_stream()).clock)

    def synchronize(self):
        _wait_for(self.clock)


class Graph:
    def __init__(self, launches):
        self._launches = launches

    def launch(self):
        refuse_in_capture()
        for run in self._launches:
            run(in_graph=True)
