"""The thread pool, the thread count and interruption."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from plait import runtime
from plait.runtime import Slot
from plait.runtime.threads import cgroup_quotas

I8 = np.dtype(np.int64)
COUNTERS = Slot("array", I8, 1)

# Runs @chunk once for each element of the first argument; a failure becomes the plan's status.
LAUNCH = """
  %data = load ptr, ptr %in[1]
  %chunks = load i64, ptr %in[3]
  %status = call i32 @plait_parallel(ptr @chunk, ptr %data, i64 %chunks, ptr %call)
  ret i32 %status
"""
RELEASE = "call void @plait_release_gil(ptr %call)"


def chunk(body, name="chunk"):
    return f"define internal i32 @{name}(ptr %data, i64 %chunk, ptr %call) {{\nentry:\n{body}\n}}\n"


COUNT = "atomicrmw add ptr %data[%chunk], i64 1 monotonic\nret i32 0"

# Each chunk counts the first element down and waits for zero, so this ends only if that many threads take part.
MEET = """
  %arrived = atomicrmw sub ptr %data, i64 1 seq_cst
  br label %wait
wait:
  call i32 @usleep(i32 10)
  %missing = load atomic i64, ptr %data seq_cst, align 8
  %complete = icmp eq i64 %missing, 0
  br i1 %complete, label %done, label %wait
done:
  ret i32 0
"""
MEETING = "declare i32 @usleep(i32)\n" + chunk(MEET)

POLL_FOREVER = """
  br label %loop
loop:
  %polled = call i32 @plait_poll(ptr %call)
  %stop = icmp ne i32 %polled, 0
  br i1 %stop, label %done, label %loop
done:
  ret i32 %polled
"""


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = runtime.get_num_threads()
    yield
    runtime.set_num_threads(before)


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_every_chunk_runs_once(make_plan, threads):
    runtime.set_num_threads(threads)
    plan = make_plan(LAUNCH, [COUNTERS], functions=chunk(COUNT))
    for chunks in (0, 1, 2, 5, 64, 1001):
        counters = np.zeros(chunks, I8)
        for _ in range(200):
            assert plan(counters) == (0,)
        assert (counters == 200).all()


def test_sleeping_workers_wake_as_the_count_changes(make_plan):
    plan = make_plan(RELEASE + LAUNCH, [COUNTERS], functions=MEETING)
    for threads in (2, 9, 3, 9):
        runtime.set_num_threads(threads)
        assert plan(np.full(threads, threads)) == (0,)
        time.sleep(0.01)


@pytest.mark.parametrize("threads", [1, 4])
def test_a_failed_chunk_gives_the_status(make_plan, threads):
    runtime.set_num_threads(threads)
    body = "%word = load i64, ptr %data[%chunk]\n%status = trunc i64 %word to i32\nret i32 %status"
    plan = make_plan(LAUNCH, [COUNTERS], [[], []], chunk(body))
    for failing in range(20):
        assert plan((np.arange(20) == failing).astype(I8)) == (1,)
        assert plan(np.zeros(20, I8)) == (0,)


def test_a_nested_launch_runs_on_its_caller(make_plan):
    runtime.set_num_threads(3)
    nested = "%status = call i32 @plait_parallel(ptr @inner, ptr %data, i64 8, ptr %call)\nret i32 %status"
    counters = np.zeros(8, I8)
    make_plan(LAUNCH, [COUNTERS], functions=chunk(nested) + chunk(COUNT, "inner"))(counters)
    assert (counters == 8).all()


def test_a_caller_does_not_wait_for_a_busy_pool(make_plan):
    runtime.set_num_threads(2)
    blocking = make_plan(RELEASE + LAUNCH, [COUNTERS], functions=MEETING)
    counting = make_plan(LAUNCH, [COUNTERS], functions=chunk(COUNT))
    missing, counters = np.full(2, 3), np.zeros(50, I8)
    with ThreadPoolExecutor(1) as executor:
        blocked = executor.submit(blocking, missing)
        while missing[0] != 1:
            time.sleep(0.001)
        counting(counters)
        missing[0] = 0
        assert blocked.result() == (0,) and (counters == 1).all()


def test_python_threads_can_launch_at_once(make_plan):
    runtime.set_num_threads(3)
    plan, counters = make_plan(RELEASE + LAUNCH, [COUNTERS], functions=chunk(COUNT)), np.zeros(100, I8)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(plan, [counters] * 2000))
    assert (counters == 2000).all()


def test_the_pool_survives_fork_and_exit_while_busy(compile_plan, run_python):
    script = f"""
        import os, threading, time, numpy as np
        from plait import runtime
        runtime.set_num_threads(3)
        code = {compile_plan(RELEASE + LAUNCH, MEETING)!r}
        plan = runtime.load_plan(code, [runtime.Slot("array", np.dtype(np.int64), 1)], [[]])
        missing = np.full(3, 4)
        threading.Thread(target=plan, args=[missing], daemon=True).start()
        while missing[0] != 1:
            time.sleep(0.001)
        if os.fork() == 0:
            runtime.compile_object("")
            os._exit(plan(np.full(3, 3)) != (0,))
        print(os.wait()[1])
    """
    assert run_python(script) == "0"


class AlarmError(Exception):
    pass


@pytest.fixture
def alarm():
    def ring(*_):
        raise AlarmError

    previous = signal.signal(signal.SIGALRM, ring)
    yield lambda: signal.setitimer(signal.ITIMER_REAL, 0.02)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


# The first chunk ends once the second has begun, leaving the caller to wait for a worker that never ends by itself.
ONLY_THE_WORKER_POLLS = f"""
  %first = icmp eq i64 %chunk, 0
  br i1 %first, label %wait, label %begin
wait:
  %begun = load atomic i64, ptr %data seq_cst, align 8
  %alone = icmp eq i64 %begun, 0
  br i1 %alone, label %wait, label %leave
leave:
  ret i32 0
begin:
  store atomic i64 1, ptr %data seq_cst, align 8
{POLL_FOREVER}"""


@pytest.mark.parametrize("prefix", ["", RELEASE], ids=["with the GIL", "without"])
@pytest.mark.parametrize(
    ("body", "functions"),
    [(POLL_FOREVER, ""), (LAUNCH, chunk(POLL_FOREVER)), (LAUNCH, chunk(ONLY_THE_WORKER_POLLS))],
    ids=["serial", "parallel", "waiting"],
)
def test_a_signal_interrupts_a_plan(make_plan, alarm, prefix, body, functions):
    runtime.set_num_threads(2)
    plan = make_plan(prefix + body, [COUNTERS], functions=functions)
    with pytest.raises(AlarmError):
        alarm()
        plan(np.zeros(2, I8))


@pytest.mark.usefixtures("no_leaks")
def test_an_interruption_wins_over_a_result(make_plan, alarm):
    result = "%block = call ptr @plait_reserve(ptr null, i64 8)\nstore ptr %block, ptr %out\nret i32 0"
    plan = make_plan(POLL_FOREVER.replace("ret i32 %polled", result), [], [[Slot("array", I8)]])
    with pytest.raises(AlarmError):
        alarm()
        plan()


def test_plans_see_the_thread_count(make_plan):
    plan = make_plan("%n = call i64 @plait_threads()\nstore i64 %n, ptr %out\nret i32 0", [], [[Slot("python", I8)]])
    runtime.set_num_threads(np.int32(5))
    assert plan() == (0, 5) and runtime.get_num_threads() == 5


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (2.0, TypeError), ("2", TypeError), (True, TypeError)]
)
def test_bad_thread_counts(count, error):
    with pytest.raises(error, match="number of threads"):
        runtime.set_num_threads(count)


def test_the_environment_sets_the_default(run_python):
    script = """
        import os
        from plait import runtime
        try:
            runtime.get_num_threads()
        except ValueError as error:
            print(str(error).split()[0], end=" ")
        os.environ["PLAIT_NUM_THREADS"] = "3"
        print(runtime.get_num_threads())
    """
    assert run_python(script, PLAIT_NUM_THREADS="many") == "PLAIT_NUM_THREADS 3"


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, [3]),
        ("3:cpu,cpuacct:/hidden", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, [1]),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_cgroup_quotas(tmp_path, membership, files, quotas):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cgroup_quotas(tmp_path / "membership", tmp_path)) == quotas
