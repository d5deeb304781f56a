"""CPU quotas, in the files by which the kernel shows them to containers and services."""

import os

import pytest

from sched_worker.system import resources
from sched_worker.system.cgroups import cpu_quota


@pytest.fixture
def quota(tmp_path):
    """Takes the process's groups, the mounts as (type, root, folder), and the groups' files."""

    def quota(groups, mounts, files):
        lines = ["20 1 8:1 / / rw - ext4 /dev/sda1 rw"]
        for kind, root, folder in mounts:
            lines.append(f"30 20 0:26 {root} {tmp_path}/{folder} rw shared:4 - {kind} cgroup rw")
        for name, text in (files | {"cgroup": groups, "mountinfo": "\n".join(lines)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return cpu_quota(tmp_path)

    return quota


def version_1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("limit", "cpus"), [("200000 100000", 2), ("25000 50000", 0.5), ("max 100000", None), ("", None)]
)
def test_a_container_finds_its_quota_at_the_root_of_its_namespace(quota, limit, cpus):
    assert quota("0::/", [("cgroup2", "/", "fs")], {"fs/cpu.max": limit}) == cpus


@pytest.mark.parametrize(("above", "own", "cpus"), [(3, "max", 3), (3, 4, 3), (3, 2, 2), ("max", 2, 2)])
def test_the_tightest_of_nested_groups_binds(quota, above, own, cpus):
    files = {"fs/a/cpu.max": f"{above} 1", "fs/a/b:c/cpu.max": f"{own} 1", "fs/other/cpu.max": "1 1"}
    assert quota("0::/a/b:c/without-controller", [("cgroup2", "/", "fs")], files) == cpus


@pytest.mark.parametrize(("limit", "cpus"), [(150000, 1.5), (-1, None)])
def test_version_1_is_read_beside_an_empty_version_2(quota, limit, cpus):
    groups = "4:cpu,cpuacct:/a/b\n3:cpuset:/other\n1:name=systemd:/other\n0::/other"
    mounts = [("cgroup", "/", "cpuset"), ("cgroup", "/", "cpu,cpuacct"), ("cgroup2", "/", "unified")]
    files = version_1("cpu,cpuacct/a", limit) | version_1("cpu,cpuacct/a/b", -1)
    assert quota(groups, mounts, files | version_1("cpu,cpuacct/other", 1000)) == cpus


def test_a_container_without_a_namespace_has_its_own_group_mounted(quota):
    mounts = [("cgroup", r"/machine/a\134x2db", r"c\040pu"), ("cgroup", "/machine/other", "other")]
    files = version_1("c pu", 300000) | version_1("other", 1000)
    assert quota(r"4:cpu:/machine/a\x2db", mounts, files) == 3


def test_a_process_outside_the_namespaces_group_is_not_bound_by_it(quota):
    assert quota("0::/../other", [("cgroup2", "/", "fs")], {"fs/cpu.max": "1 1"}) is None


def test_there_is_no_quota_where_the_files_are_missing(tmp_path):
    assert cpu_quota(tmp_path) is None


@pytest.mark.parametrize(("quota", "cpus"), [(None, 8), (0.1, 1), (2.0, 2), (2.5, 3), (64.0, 8)])
def test_the_usable_cpus_are_the_quota_rounded_up_within_the_affinity(monkeypatch, quota, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr(resources, "cpu_quota", lambda: quota)
    assert resources.usable_cpus() == cpus
