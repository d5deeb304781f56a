import subprocess

import pytest

from sched_worker.system.process_tree import environment_of


@pytest.mark.parametrize(("environment", "times"), [({"MARK": "1"}, 2000), ({}, 1)])
def test_the_environment_of_a_process_is_read_even_as_it_starts(environment, times):
    for _ in range(times):  # few reads fall in the middle of the exec
        with subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env=environment) as child:
            assert environment_of(child.pid) == environment
