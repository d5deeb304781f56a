import pytest

JOBS = """
    import time
    from sched_jobs import job

    @job(concurrency=1)
    def note(text):
        with open("notes", "a") as file:
            file.write(f"{text}\\n")
        return text
"""


@pytest.fixture
def host(supervisor):
    """It has one job, `jobs.note`, whose runs write to "notes" in the order of their ids."""
    supervisor.write("jobs.py", JOBS)
    return supervisor
