"""Whose output is whose, when many runs pass through one worker in a few milliseconds."""

JOBS = """
    import asyncio, os
    from sched_jobs import job

    @job
    def mixed(n):
        if n % 3 == 0:
            os.write(1, b"raw %d\\n" % n)
        if n % 2 == 0:
            print("printed", n, end="")

    @job
    async def interleaved(n):
        for _ in range(3):
            print(n, end="")
            await asyncio.sleep(0)
"""


def output(run):
    run.result(60)
    return "".join(chunk.text for chunk in run.logs())


def test_each_run_of_a_batch_keeps_its_own_output(supervisor):
    runs = supervisor.serve(JOBS).client.enqueue_many("jobs.mixed", [(n,) for n in range(900)])
    expected = [f"raw {n}\n" * (n % 3 == 0) + f"printed {n}" * (n % 2 == 0) for n in range(900)]
    assert [output(run) for run in runs] == expected


def test_runs_that_share_a_loop_keep_their_own_output(supervisor):
    runs = supervisor.serve(JOBS).client.enqueue_many("jobs.interleaved", [(n,) for n in range(200)])
    assert [output(run) for run in runs] == [str(n) * 3 for n in range(200)]
