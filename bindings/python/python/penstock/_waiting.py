"""The waits. Each sleeps in Python between native steps, and holds no permit while it sleeps.

So the GIL is free, Ctrl-C and cancellation work as for any sleep, and neither can lose a permit.
"""

import asyncio
import functools
import inspect
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import ParamSpec, TypeVar, cast

from . import _native
from ._line import place_in_line

_P = ParamSpec("_P")
_R = TypeVar("_R")

_REASONS = {
    "exhausted": "the limit is used up",
    "too_large": "the request is larger than the limit can ever grant",
    "crowded": "the table has no room for a new key",
    "paused": "the limit is paused",
    "closed": "the limit is stopped",
    "banned": "the key is banned",
    "out_of_range": "the time is past the year 2100",
    "unavailable": "the limit's state is damaged",
}


class Denied(Exception):
    """A wait that gave up. Nothing was taken.

    `reason` is "exhausted", "too_large", "crowded", "paused", "closed" (for a stop), "banned",
    "out_of_range" or "unavailable". A later release may add more. `retry_after` is in seconds, or
    `math.inf` if waiting cannot help. For a stop, it only tells when to look again.
    """

    def __init__(self, reason: str, retry_after: float) -> None:
        super().__init__(reason, retry_after)
        self.reason = reason
        self.retry_after = retry_after

    def __str__(self) -> str:
        retry = f"; retry after {self.retry_after:g} s" if self.retry_after < math.inf else ""
        return _REASONS.get(self.reason, self.reason) + retry


def _step(waiter: _native.Waiter) -> float | None:
    """How long to sleep before the next step, or `None` once the permits are taken."""
    seconds, refusal = waiter.step()
    if refusal:
        raise Denied(*refusal)
    return seconds


def acquire_all(costs: Sequence[tuple[_native.Permits, int]], timeout: float | None = None) -> None:
    """Block until each limit or key can pay its own cost. All of them pay, or none does.

    `costs` is as for `try_acquire_all`, and the wait is that of `Limit.acquire`.
    """
    waiter = _native.Waiter(costs, timeout)
    try:
        while (seconds := _step(waiter)) is not None:
            time.sleep(seconds)
    finally:
        waiter.leave()


async def acquire_all_async(
    costs: Sequence[tuple[_native.Permits, int]], timeout: float | None = None
) -> None:
    """`acquire_all` for asyncio. If it is cancelled, nothing is taken."""
    waiter = _native.Waiter(costs, timeout)
    with place_in_line(tuple(limit._identity() for limit, _ in costs)) as turn:
        if not turn.done():
            if refusal := waiter.foresee():
                raise Denied(*refusal)
            if any(n for _, n in costs):
                await asyncio.wait([turn], timeout=None if timeout == math.inf else timeout)
        try:
            while (seconds := _step(waiter)) is not None:
                await asyncio.sleep(seconds)
        finally:
            waiter.leave()


class Permits(_native.Permits):
    """The calls of a `Limit` and of a `Key`. Any thread may make any of them at any time.

    In `with` or `async with`, or as a decorator, it waits for one permit. See `taking`.
    """

    def acquire(self, n: int = 1, timeout: float | None = None) -> None:
        """Block until `n` permits are taken. Other threads run meanwhile, and Ctrl-C works.

        It raises `Denied` as soon as it is known that they will not come within `timeout` seconds.
        Waiters go roughly in arrival order, in all threads and processes together.
        """
        acquire_all([(self, n)], timeout)

    async def acquire_async(self, n: int = 1, timeout: float | None = None) -> None:
        """`acquire` for asyncio. If it is cancelled, nothing is taken.

        The tasks of one loop go in arrival order, but one whose time is up tries once out of turn.
        """
        await acquire_all_async([(self, n)], timeout)

    def taking(self, n: int = 1, timeout: float | None = None) -> "Wait":
        """A wait for `n` permits, to use in `with` or `async with`, or as a decorator."""
        return Wait(self, n, timeout)

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *_: object) -> None:
        pass

    async def __aenter__(self) -> None:
        await self.acquire_async()

    async def __aexit__(self, *_: object) -> None:
        pass

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        return self.taking()(function)


class Wait:
    """Waits for its permits on entering each `with` block, or before each call that it decorates.

    They stay spent when that ends, even by an exception. Before an `async def`, it waits as a task.
    """

    def __init__(self, limit: Permits, n: int, timeout: float | None) -> None:
        # Bad arguments fail where the decorator is written, and not at the first call.
        _native.Waiter([(limit, n)], timeout)
        self._limit, self._n, self._timeout = limit, n, timeout

    def __enter__(self) -> None:
        self._limit.acquire(self._n, self._timeout)

    def __exit__(self, *_: object) -> None:
        pass

    async def __aenter__(self) -> None:
        await self._limit.acquire_async(self._n, self._timeout)

    async def __aexit__(self, *_: object) -> None:
        pass

    def __call__(self, function: Callable[_P, _R]) -> Callable[_P, _R]:
        if not callable(function):
            raise TypeError(f"cannot decorate {function!r}: for a cost, write @limit.taking(n)")
        bodies = (function, type(function).__call__)
        if any(map(inspect.isasyncgenfunction, bodies)):
            raise TypeError("cannot decorate an async generator: use `async with` inside it")

        def blocking(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            with self:
                return function(*args, **kwargs)

        async def awaiting(*args: _P.args, **kwargs: _P.kwargs) -> object:
            async with self:
                return await cast(Awaitable[object], function(*args, **kwargs))

        is_async = any(map(inspect.iscoroutinefunction, bodies))
        return functools.wraps(function)(cast(Callable[_P, _R], awaiting) if is_async else blocking)
