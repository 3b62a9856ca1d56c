"""The waits. Real time only ever bounds them from below, so a slow machine fails none."""

import asyncio
import inspect
import math
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Callable

import pytest

from penstock import Denied, Limit, Permits, Table, _line, acquire_all, acquire_all_async

Acquire = Callable[[Permits, int, float | None], None]


@pytest.fixture(params=["blocking", "asyncio"])
def acquire(request: pytest.FixtureRequest) -> Acquire:
    if request.param == "blocking":
        return Permits.acquire
    return lambda limit, n, timeout: asyncio.run(limit.acquire_async(n, timeout))


def stopped(rule: str) -> Limit:
    limit = Limit(rule)
    limit.pause()
    return limit


async def start(limit: Permits, n: int = 1, timeout: float | None = None) -> asyncio.Task[None]:
    """A task that has begun to wait."""
    task = asyncio.create_task(limit.acquire_async(n, timeout))
    await asyncio.sleep(0)
    return task


def test_a_wait_never_ends_early(acquire: Acquire) -> None:
    for limit in (Limit("50/s burst 1"), Table("50/s burst 1", 10).key("ada")):
        began = limit.now_ns()
        for _ in range(4):
            acquire(limit, 1, None)
        assert limit.now_ns() - began >= 60_000_000


def test_a_wait_that_cannot_end_in_time_gives_up_with_nothing(acquire: Acquire) -> None:
    limit = Limit("2/h")
    acquire(limit, 1, 0)
    with pytest.raises(Denied, match="used up; retry after") as late:
        acquire(limit, 2, 600)
    assert (late.value.reason, limit.usage().used) == ("exhausted", 1)
    assert 1700 < late.value.retry_after <= 1800
    with pytest.raises(Denied, match=r"can ever grant$") as never:
        acquire(limit, 3, None)
    copy = pickle.loads(pickle.dumps(never.value))
    assert (copy.reason, copy.retry_after) == ("too_large", math.inf)


@pytest.mark.parametrize("pause", [0, 3_600])
def test_a_wait_sits_out_a_stop_until_its_timeout(acquire: Acquire, pause: int) -> None:
    limit = stopped("2/h")
    limit.pause(pause)
    began = time.monotonic()
    with pytest.raises(Denied, match="stopped") as denied:
        acquire(limit, 1, 0.03)
    assert time.monotonic() - began >= 0.03
    assert denied.value.reason == "closed"


def test_a_wait_tells_a_pause_from_a_ban(acquire: Acquire) -> None:
    table = Table("2/h", 10)
    table.key("ada").pause(3_600)
    with pytest.raises(Denied, match="paused; retry after") as paused:
        acquire(table.key("ada"), 1, 600)
    table.ban("ada")
    with pytest.raises(Denied, match=r"banned$") as banned:
        acquire(table.key("ada"), 0, None)
    assert (paused.value.reason, banned.value.reason) == ("paused", "banned")


def test_other_threads_run_during_a_wait_and_can_end_it(acquire: Acquire) -> None:
    limit = stopped("1/h")
    threading.Timer(0.05, limit.resume).start()
    acquire(limit, 1, None)
    assert limit.usage().used == 1


@pytest.mark.parametrize("is_async", [False, True])
def test_a_wait_for_two_costs_pays_both_or_neither(is_async: bool) -> None:
    slow, fast = Limit("10/h"), Table("100/s burst 2", 10).key("ada")
    costs = [(slow, 4), (fast, 2)]

    def wait(timeout: float | None) -> None:
        if is_async:
            asyncio.run(acquire_all_async(costs, timeout))
        else:
            acquire_all(costs, timeout)

    began = fast.now_ns()
    wait(0)
    wait(None)
    assert fast.now_ns() - began >= 20_000_000
    fast.reset()
    with pytest.raises(Denied, match="used up"):
        wait(1)
    assert (slow.usage().used, fast.usage().used) == (8, 0)


def test_a_large_cost_is_served_among_threads_that_wait_for_small_ones(acquire: Acquire) -> None:
    limit, is_over = Limit("100/s burst 10"), threading.Event()
    assert limit.try_acquire(10)

    def nibble() -> None:
        while not is_over.is_set():
            limit.acquire()

    threads = [threading.Thread(target=nibble) for _ in range(4)]
    for thread in threads:
        thread.start()
    try:
        began = limit.now_ns()
        acquire(limit, 10, 60)
        assert limit.now_ns() - began < 60_000_000_000
    finally:
        is_over.set()
        for thread in threads:
            thread.join()


def test_ctrl_c_ends_a_blocking_wait() -> None:
    script = """
import penstock, signal
signal.signal(signal.SIGINT, signal.default_int_handler)
limit = penstock.Limit("1/h")
limit.pause()
try:
    print("waiting", flush=True)
    limit.acquire()
except KeyboardInterrupt:
    print("used", limit.usage().used)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout is not None
            assert child.stdout.readline() == b"waiting\n"
            time.sleep(0.1)
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == b"used 0\n"
        finally:
            child.kill()


@pytest.mark.parametrize("steps", range(6))
def test_a_cancelled_task_has_taken_nothing_and_holds_up_nobody(steps: int) -> None:
    async def main() -> None:
        limit = stopped("10/h")
        tasks = [await start(limit) for _ in range(4)]
        limit.resume()
        # Cancel at each step of the turn's passing from one task to the next.
        tasks[0].cancel()
        for _ in range(steps):
            await asyncio.sleep(0)
        tasks[1].cancel()
        await asyncio.wait(tasks, timeout=60)
        assert [task.result() for task in tasks[2:]] == [None, None]
        assert limit.usage().used == sum(not task.cancelled() for task in tasks)

    asyncio.run(main())
    assert not _line._lines


def test_tasks_go_in_arrival_order_so_a_large_cost_is_not_starved() -> None:
    table, order = Table("1000/s burst 5", 10), []

    async def take(index: int) -> None:
        await table.key("ada").acquire_async(5 if index % 10 == 3 else 1)
        order.append(index)

    async def main() -> None:
        await asyncio.gather(*map(take, range(50)))

    asyncio.run(main())
    assert order == list(range(50))


def test_a_task_in_line_keeps_its_timeout_and_other_keys_go_on() -> None:
    async def main() -> None:
        table = Table("2/h", 10)
        ada = table.key("ada")
        await ada.acquire_async()
        first = await start(ada, 2)
        await table.key("bob").acquire_async()
        await ada.acquire_async(0)
        with pytest.raises(Denied, match="ever grant"):
            await ada.acquire_async(3)
        behind = await start(ada, 1, 0.05)
        assert ada.try_acquire()
        with pytest.raises(Denied, match="used up"):
            await behind
        assert first.cancel()

    asyncio.run(main())


def test_with_and_decorators_block_for_their_cost() -> None:
    limit = Limit("10/h")

    @limit
    def double(number: int) -> int:
        """Twice."""
        return 2 * number

    @limit.taking(3, timeout=0)
    def dear() -> str:
        return "ran"

    with limit, limit.taking(2):
        assert limit.usage().used == 3
    assert (double(number=4), double.__doc__, dear()) == (8, "Twice.", "ran")
    with pytest.raises(KeyError), limit:
        raise KeyError
    with pytest.raises(Denied):
        dear()
    assert limit.usage().used == 8


def test_async_with_and_decorators_leave_the_loop_free() -> None:
    limit = stopped("10/h")

    @limit
    async def double(number: int) -> int:
        return 2 * number

    class Handler:
        async def __call__(self) -> str:
            return "handled"

    async def blocks() -> int:
        async with limit, limit.taking(2):
            return 0

    async def main() -> None:
        asyncio.get_running_loop().call_later(0.01, limit.resume)
        results = await asyncio.gather(double(4), limit.taking(3)(Handler())(), blocks())
        assert list(results) == [8, "handled", 0]

    asyncio.run(main())
    assert inspect.iscoroutinefunction(double)
    assert limit.usage().used == 7


def test_an_async_generator_is_refused_rather_than_blocked_for() -> None:
    async def pages() -> AsyncIterator[int]:
        yield 1

    with pytest.raises(TypeError, match="async generator"):
        Limit("1/s")(pages)
