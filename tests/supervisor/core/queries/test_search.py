"""Finding runs and schedules by their text, grouping failures, and changing only what was planned."""

from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import PurePosixPath
from random import Random
from uuid import UUID

import pytest

from sched_jobs import every
from sched_protocol.failures import error_group
from sched_protocol.jobs import JobSpec
from sched_protocol.requests import CountRuns, FindSchedules, ListRuns, Selector
from sched_protocol.values import unpack_call
from sched_supervisor.store.tables import schedules, search

ID = UUID("8f14e45f-ceea-467f-a0e6-1c2d3b4a5f60")


def ids(runs):
    return [run.id for run in runs]


@pytest.fixture
def client(rig):
    rig.boot(JobSpec("ship"), JobSpec("mail"))
    return rig.client


def test_a_run_is_found_by_any_kind_of_value_and_by_nothing_else(client):
    cases = {
        "alice@": "Alice@Example.com",
        "4711": 4711,
        "65": 65,
        "-3": -3,
        "2.5": 2.5,
        "19.99": Decimal("19.99"),
        "8F14E45F-ceea": ID,
        "2031-05-06": date(2031, 5, 6),
        "2031-05-07": datetime(2031, 5, 7, 8, tzinfo=UTC),
        "invoices/may": PurePosixPath("/srv/invoices/May.pdf"),
        "raw bytes": b"\x00\xffRaw Bytes",
        "deep": {"a": [{"b": ({"Deep"},)}]},
        "ЖДЛЯ": "ждЛя",
        "müller": "MÜLLER",
        "İzmir": "İzmir",
        "ΟΔΟΣ": "ΟΔΟΣΤΡΩΜΑ",
        "ΚΌΣΜΟΣ": "κόσμος",
        "\N{OHM SIGN}": "k\N{OHM SIGN}",
        str(2**64 - 2): 2**64 - 2,
        str(2**100 + 1): 2**100 + 1,
        "1e-07": 1e-07,
        "17.90": 17.9,
        "coupon=None": {"coupon": None},
        "day=2031-05-08": {"day": datetime(2031, 5, 8, 8, tzinfo=UTC)},
        "東京": "東京都",
        "100%_": "100%_sure",
        "c:\\temp": "C:\\Temp",
        "'it's'": "it's",
        "colour=red": {"colour": "Red"},
        "true": True,
        "far away": "x" * 100_000 + "far away",
    }
    runs = {text: client.enqueue("ship", value).id for text, value in cases.items()}
    # These have the bytes of 65, 4711 and an entry, in another meaning.
    client.enqueue("ship", "A", "a", 97, 0x12670000, 47110, {"colour": "dark red"}, "100 sure")
    client.enqueue("ship", {"coupon": 0, "other": None}, ["far", " away"], 1)
    assert {text: ids(client.runs(search=text)) for text in cases} == {
        text: [run] for text, run in runs.items()
    }
    assert ids(client.runs(search=4711)) == [runs["4711"]]


@pytest.mark.parametrize("text", ["20", "20.0", "size=20", "size=20.0"])
def test_a_number_is_found_whether_it_is_an_int_or_a_float(client, text):
    for size in 20, 20.0, 20.5, 200:
        client.enqueue("ship", size=size)
    assert ids(client.runs(search=text)) == [2, 1]


@pytest.mark.parametrize("text", ["1", "1.0", "false", str(2**53 + 1), "9" * 400, "1e+300", "1e+400"])
def test_a_number_is_not_taken_for_a_truth_value_or_a_number_near_it(client, text):
    client.enqueue("ship", True, 0, 0.0, float(2**53), "\x01")
    assert client.runs(search=text) == []


def test_a_run_is_found_by_its_keywords_meta_keys_schedule_and_error(rig, client):
    rig.error_of = lambda task: "OSError: Disk Full" if task.job == "mail" else None
    runs = {
        "order=7": client.enqueue("ship", order=7).id,
        "tenant=acme": client.using(meta={"tenant": "ACME"}).enqueue("ship").id,
        "only-once": client.using(unique="Only-Once").enqueue("ship").id,
        "shop-9": client.using(limit_key="shop-9").enqueue("ship").id,
        "disk full": client.enqueue("mail").id,
    }
    client.enqueue("ship", order=77, other=7)
    client.schedule("ship", "Nightly", every("1h"))
    rig.advance("1h")
    runs["nightly"] = client.runs(limit=1)[0].id
    assert {text: ids(client.runs(search=text)) for text in runs} == {
        text: [run] for text, run in runs.items()
    }
    assert client.runs(search="disk full", job="ship") == []


def test_a_search_pages_through_every_match_in_bounded_steps(rig, client, monkeypatch):
    monkeypatch.setattr(search, "_TEXT_SCAN_ROWS", 700)
    monkeypatch.setattr(search, "_READ_BYTES", 20_000)
    random = Random(1)
    words = ["ash", "Ash" + "x" * 3000, "oak", "elm", "yew"]
    made = {}
    for job, key in [("ship", None), ("mail", "k"), ("ship", "k")]:
        values = random.choices(words, [20, 2, 50, 1, 0.2], k=900)
        runs = client.using(limit_key=key).enqueue_many(job, [(value,) for value in values])
        made |= {run.id: (job, key, value) for run, value in zip(runs, values, strict=True)}
    for word in "ash", "elm", "yew", "fir":
        for where in {}, {"job": "mail"}, {"limit_key": "k"}, {"job": "ship", "state": "queued"}:
            expected = [
                run
                for run, (job, key, value) in sorted(made.items(), reverse=True)
                if word in value.lower()
                and where.get("job", job) == job
                and where.get("limit_key", key) == key
            ]
            assert ids(client.runs(search=word, **where)) == expected
            assert ids(client.runs(search=word, limit=3, **where)) == expected[:3]
    page = client.request(ListRuns(Selector(search="fir")))
    assert page.runs == []
    assert page.cursor > max(made) - 700


@pytest.mark.parametrize("text", ["", "  ", "x" * 501, None])
def test_a_blank_search_deletes_nothing(rig, client, text):
    client.enqueue("ship")
    with pytest.raises(ValueError, match="search"):
        client.delete(job="ship", search=text)
    assert len(client.runs()) == 1


def test_lists_show_the_start_of_the_arguments(client):
    client.enqueue("ship", 7, to="a\nb")
    client.enqueue("ship", "y" * 5000)
    huge = client.enqueue("ship", "z" * 100_000)
    shown = [run.arguments for run in client.runs()]
    assert shown == ["<100,008 bytes>", "'" + "y" * 116 + "...", "7, to='a\\nb'"]
    assert huge.status().arguments == shown[0]


def test_queued_runs_are_told_apart_and_counted(client):
    ready = client.enqueue("ship").id
    delayed = client.using(delay="1h").enqueue("ship").id
    client.cancel(client.enqueue("ship"))
    assert [ids(client.runs(waiting=kind)) for kind in ("ready", "delayed")] == [[ready], [delayed]]
    assert client.request(CountRuns(Selector(job="ship"))).states == {"queued": 2, "cancelled": 1}


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("KeyError: 'a'", "KeyError: 'b c'", True),
        ("ValueError: order 7 costs 1,000.50", "ValueError: order 81 costs 3", True),
        (f"NotFound: {ID} of al@x.org", "NotFound: abcdefab-abcd-abcd-abcd-abcdefabcdef of b@y.com", True),
        ("Declined: card ch_3Nx9 can't pay", "Declined: card ch_8aQ1 can't pay", True),
        ("Declined: it can't pay", "Declined: it can't ship", False),
        ("S3Error: x", "EC2Error: x", False),
        ("OSError: disk full", "OSError: no route", False),
    ],
)
def test_errors_that_differ_only_in_their_particulars_share_a_group(one, other, is_same):
    assert (error_group(one) == error_group(other)) is is_same


def test_a_group_of_failures_is_counted_and_retried_alone(rig, client):
    def error_of(task):
        [number] = unpack_call(task.call)[0]
        return f"KeyError: 'user {number}'" if number % 3 else f"OSError: port {number} is closed"

    rig.error_of = error_of
    client.enqueue_many("ship", [(number,) for number in range(1200)])
    rig.advance("1m")
    last = client.enqueue("mail", 3)
    rig.work()
    groups = client.failures()
    assert [(each.job, each.error_group, each.count) for each in groups] == [
        ("mail", "OSError: port … is closed", 1),
        ("ship", "KeyError: …", 800),
        ("ship", "OSError: port … is closed", 400),
    ]
    assert (groups[0].run, groups[0].error) == (last.id, "OSError: port 3 is closed")
    assert client.retry(job="ship", error_group=groups[2].error_group) == 400
    assert [each.count for each in client.failures(job="ship")] == [800]


def test_a_plan_changes_only_its_own_runs_and_only_while_they_match(rig, client):
    rig.failing = {"ship"}
    older = client.using(delay="1m").enqueue("ship")
    gone, retried, kept = client.enqueue_many("ship", [()] * 3)
    rig.work()
    plan = client.plan("delete", state="failed")
    assert plan.runs == [kept.id, retried.id, gone.id]
    rig.advance("1m")
    client.delete(gone)
    client.retry(retried)
    assert client.apply(plan) == 1
    assert ids(client.runs()) == [retried.id, older.id]
    assert client.apply(client.plan("delete", state="succeeded")) == 0


def test_schedules_are_searched_and_paged(rig, client, monkeypatch):
    monkeypatch.setattr(schedules, "_SCAN_ROWS", 7)
    rig.error_of = lambda task: "OSError" if unpack_call(task.call)[0][0] == 13 else None
    for number in range(30):
        client.schedule(
            "ship", f"Tenant-{number:02}", every("1h"), [number, "even" if number % 2 == 0 else ""]
        )
    client.using(limit_key="Oak").schedule("mail", "big", every("1h"), [0, "x" * 5000 + "even"])
    client.pause("ship", schedule="Tenant-21")
    rig.advance("2h")

    def names(**options):
        request, found = FindSchedules(limit=4, **options), []
        while True:
            page = client.request(request)
            found += [schedule.name for schedule in page.schedules]
            if page.cursor is None:
                return found
            request = FindSchedules(limit=4, after=page.cursor, **options)

    assert len(names()) == 31
    assert names(search="even") == ["big", *(f"Tenant-{number:02}" for number in range(0, 30, 2))]
    assert names(search="tenant-1", job="ship") == [f"Tenant-{number}" for number in range(10, 20)]
    assert (names(only="paused"), names(only="failing")) == (["Tenant-21"], ["Tenant-13"])
    assert [schedule.name for schedule in client.schedules(search="oak")] == ["big"]
    [failing, well] = client.request(FindSchedules("ship", names=("Tenant-13", "Tenant-14"))).schedules
    assert (failing.last.state, failing.last.failures, failing.last.error) == ("failed", 2, "OSError")
    assert (well.last.state, well.last.failures, well.last.at.timestamp()) == ("succeeded", 0, rig.now)
    assert client.why("ship").job.paused_schedules == 1


def test_a_group_selects_its_runs_in_any_alphabet_and_none_that_has_no_error(rig, client):
    rig.error_of = lambda task: "LookupError: İl 34 yok" if task.job == "mail" else None
    failed = client.enqueue("mail")
    client.enqueue("ship")
    rig.work()
    [group] = client.failures()
    assert ids(client.runs(error_group=group.error_group)) == [failed.id]
    assert client.delete(error_group=error_group("404")) == 0
