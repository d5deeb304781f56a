"""The simulation can fail: each of these faults in the real code breaks a promise within a few seeds."""

from math import inf

import pytest
from msgspec.structs import replace

from sched_protocol.jobs import Rate
from sched_supervisor.core.dispatch.dispatcher import Dispatcher
from sched_supervisor.core.model import ParentStatus
from sched_supervisor.core.runs import debounce, outcomes
from sched_supervisor.core.runs.debounce import Debouncer
from sched_supervisor.core.runs.misfits import Misfits
from sched_supervisor.core.runs.outcomes import Outcomes
from sched_supervisor.core.scheduling import firing
from sched_supervisor.core.scheduling.firing import Firing
from sched_supervisor.core.scheduling.runner import ScheduleRunner
from sched_supervisor.core.scheduling.slots import delay_of
from sched_supervisor.core.state.crash_loops import CrashLoops
from sched_supervisor.core.state.expiry import Expiry
from sched_supervisor.core.state.limits import UNLIMITED, Limits
from sched_supervisor.core.state.order import Order
from sched_supervisor.core.state.shares import Shares
from sched_supervisor.core.state.transitions import Transitions
from sched_supervisor.core.state.workers import WorkerRecord, WorkerRegistry
from sched_supervisor.core.worker_events import WorkerEvents
from sched_supervisor.engine import pool_sessions
from sched_supervisor.store import Store
from sched_supervisor.store.tables import runs as run_table
from sched_supervisor.store.tables.dependencies import DependencyTables
from sched_supervisor.store.tables.idempotency import IdempotencyTable
from sched_supervisor.store.tables.rate_log import RateLogTable
from sched_worker.pool.accounting import assignments
from sched_worker.pool.accounting.assignments import Assignments
from sched_worker.pool.accounting.audit import Auditor
from sched_worker.pool.accounting.halts import Halts
from sched_worker.pool.accounting.pickup import PickupWatch
from tests.scenarios.simulation import jobs
from tests.scenarios.simulation.inbox import Inbox
from tests.scenarios.simulation.scenario import is_caught


def acknowledge_before_the_commit(patch):
    commit = Store.commit
    patch(Store, "commit", lambda store: None)
    patch(Store, "keep_alive", commit)  # once a second


def accept_a_stale_report(patch):
    patch(WorkerRecord, "holds", lambda worker, run, attempt: run in worker.runs)


def forget_requests_that_were_answered(patch):
    patch(IdempotencyTable, "get", lambda idempotency, request_id: None)


def take_from_the_inbox_what_was_answered(patch):
    patch(IdempotencyTable, "get_many", lambda idempotency, request_ids: {})


def empty_the_inbox_before_the_commit(patch):
    patch(Inbox, "is_in_store", True)


def requeue_before_the_lease_has_run_out(patch):
    patch(pool_sessions, "_LEASE_MARGIN", -3.0)


def take_a_dead_supervisors_runs_for_unstarted(patch):
    def abandon(self, worker, cause):
        self.take_back(worker, [(run.id, run.attempts) for run in worker.runs.values()])

    patch(Outcomes, "abandon", abandon)


def ignore_the_journals_of_dead_workers(patch):
    learn = pool_sessions.PoolSessions._apply_event

    def learn_only_of_its_own(self, pool, event, result):
        if getattr(event, "worker", pool).endswith(pool):
            learn(self, pool, event, result)

    patch(pool_sessions.PoolSessions, "_apply_event", learn_only_of_its_own)


def ignore_snapshots(patch):
    patch(WorkerEvents, "reconcile", lambda *_: None)


def overlook_lost_runs(patch):
    patch(WorkerRegistry, "count_by_pool", lambda workers: {})


def back_off_after_a_first_death(patch):
    delay = Outcomes._delay

    def never_at_once(*args):
        return outcomes._REQUEUE_BACKOFF if (seconds := delay(*args)) == 0 else seconds

    patch(Outcomes, "_delay", never_at_once)


def skip_slots_in_silence(patch):
    patch(Firing, "_skip", lambda *_: None)


def overlook_idle_workers(patch):
    start = Dispatcher._start

    def only_while_none_is_busy(self, *args, **options):
        return [] if any(self._workers.running()) else start(self, *args, **options)

    patch(Dispatcher, "_start", only_while_none_is_busy)


def trust_reports_on_runs_that_never_were(patch):
    patch(WorkerRecord, "release", lambda worker, run, attempt: worker.runs.pop(run))


def leave_followers_cancelled_at_a_retry(patch):
    announce = DependencyTables.announce

    def only_of_failures(self, parents, status):
        if status > ParentStatus.UNFINISHED or not self._database.read(
            "SELECT 1 FROM runs WHERE stage = 'abandoned'"
        ):
            announce(self, parents, status)

    patch(DependencyTables, "announce", only_of_failures)


def ignore_limits(patch):
    patch(Limits, "room", lambda *_: UNLIMITED)


def ignore_the_journal_at_a_death(patch):
    close = Assignments.close

    def without_the_journal(self, exit_cause):
        self._read_journal = lambda: None
        close(self, exit_cause)

    patch(Assignments, "close", without_the_journal)


def return_a_run_whose_ticket_was_taken(patch):
    def recall_one_more(self, most):
        self._return_last(min(self._port.recall_tickets(most) + 1, most))

    patch(Assignments, "_recall", recall_one_more)


def charge_shared_runs_that_were_never_taken_up(patch):
    patch(PickupWatch, "untaken", 0)


def send_more_to_a_worker_that_has_yet_to_try_its_old_tickets(patch):
    withdraw = PickupWatch.withdraw

    def without_waiting_for_the_answer(self):
        if has_withdrawn := withdraw(self):
            self.unblock()
        return has_withdrawn

    patch(PickupWatch, "withdraw", without_waiting_for_the_answer)


def never_try_held_runs_again(patch):
    patch(Misfits, "_serving", lambda _: set())


def leave_a_stalled_batch_with_its_worker(patch):
    patch(assignments, "STALL_SECONDS", 60.0)


def spare_a_worker_that_ignores_a_halt(patch):
    patch(Halts, "_force", lambda *_: None)


def find_no_lost_run_in_an_audit(patch):
    patch(Auditor, "find_lost", lambda *_: [])


def keep_the_first_arguments_of_a_burst(patch):
    patch(Debouncer, "_join", lambda *_: None)


def leave_the_quiet_period_as_it_was(patch):
    put = Transitions.replace
    patch(Transitions, "replace", lambda self, old, new: put(self, old, replace(new, due_at=old.due_at)))


def put_a_debounced_run_off_for_ever(patch):
    times = Debouncer._times
    patch(Debouncer, "_times", lambda *args: (times(*args)[0], times(*args)[0] + 1000))


def start_a_debounced_run_beside_the_one_before(patch):
    patch(debounce, "UNFINISHED", frozenset())


def dispatch_runs_that_have_yet_to_be_cancelled_for_their_expiry(patch):
    patch(Expiry, "unexpired", lambda expiry, ready: ready)


def forget_the_later_expiries(patch):
    patch(Transitions, "find_next_expiry", lambda transitions: setattr(transitions, "next_expiry", inf))


def expire_runs_that_have_started(patch):
    patch(run_table, "EXPIRING", "expires_at IS NOT NULL AND finished_at IS NULL AND stage <> 'running'")


def fire_a_paused_schedule(patch):
    is_paused = ScheduleRunner._is_paused
    patch(ScheduleRunner, "_is_paused", lambda runner, state: is_paused(runner, replace(state, paused=False)))


def drop_a_schedules_options(patch):
    put = ScheduleRunner.put
    patch(ScheduleRunner, "put", lambda *args: put(*args[:6]))


def fire_on_a_day_off(patch):
    put = ScheduleRunner.put
    patch(
        ScheduleRunner,
        "put",
        lambda runner, spec, name, rule, *rest: put(runner, spec, name, rule.plain, *rest),
    )


def let_jitter_pass_the_next_slot(patch):
    patch(
        firing, "delay_of", lambda schedule, slot, following, jitter: delay_of(schedule, slot, None, jitter)
    )


def let_jitter_bring_a_run_forward(patch):
    patch(firing, "delay_of", lambda *args: -delay_of(*args))


def drop_a_slot_that_jitter_has_put_in_line(patch):
    fire = Firing.fire

    def without_those_that_wait(self, spec, *args):
        return [
            run for run in fire(self, spec, *args) if run.stage != "waiting" or spec.name != jobs.CALENDAR
        ]

    patch(Firing, "fire", without_those_that_wait)


def count_a_shared_limit_for_each_job(patch):
    bounds = Limits.bounds

    def apart(self, job, key, *rest):
        shared = bounds(self, job, key, *rest)
        return [replace(each, gate=replace(each.gate, key=f"{job} {key}")) for each in shared]

    patch(Limits, "bounds", apart)


def count_a_shared_limit_for_all_keys(patch):
    bounds = Limits.bounds
    patch(Limits, "bounds", lambda self, job, key, *rest: bounds(self, job, "", *rest))


def forget_a_shared_rate_at_a_restart(patch):
    patch(RateLogTable, "starts", lambda *_: [])


def let_a_crash_loop_run_free(patch):
    patch(CrashLoops, "rate", Rate(100, 1.0))


def serve_the_oldest_run_first(patch):
    update = Order.update

    def by_age(self, entry):
        entry.since = entry.head[1]
        update(self, entry)

    patch(Order, "update", by_age)
    patch(Shares, "charge", lambda *_, **__: None)
    patch(Shares, "correct", lambda *_: None)


def start_a_newcomer_in_debt(patch):
    join = Shares.join

    def behind(self, member):
        account = join(self, member)
        account.used += 10 * (self.waiting - 1)
        return account

    patch(Shares, "join", behind)


@pytest.mark.parametrize(
    ("plant", "complaint", "known_seed"),
    [
        (acknowledge_before_the_commit, "acknowledged, then lost", 0),
        (accept_a_stale_report, "is said to have succeeded", 0),
        (forget_requests_that_were_answered, "enqueued twice", 0),
        (requeue_before_the_lease_has_run_out, "in two places at once", 23),
        (take_a_dead_supervisors_runs_for_unstarted, "at-most-once, and was repeated", 2),
        (ignore_the_journals_of_dead_workers, "repeated after its success", 1),
        (ignore_snapshots, "runs that the pool never lost", 0),
        (take_from_the_inbox_what_was_answered, "enqueued twice", 5),
        (empty_the_inbox_before_the_commit, "in the inbox was lost", 2),
        (overlook_lost_runs, "never recovered", 1),
        (back_off_after_a_first_death, "has to wait after its worker's first death", 0),
        (skip_slots_in_silence, "the history tells of", 0),
        (overlook_idle_workers, "is idle", 0),
        (trust_reports_on_runs_that_never_were, "a fault of its own", 0),
        (leave_followers_cancelled_at_a_retry, "cancelled without cause", 11),
        (ignore_limits, "passed the concurrency limit", 4),
        (ignore_the_journal_at_a_death, "repeated after its success", 2),
        (return_a_run_whose_ticket_was_taken, "in two places at once", 0),
        (charge_shared_runs_that_were_never_taken_up, "charged an attempt that never started", 2),
        (send_more_to_a_worker_that_has_yet_to_try_its_old_tickets, "in two places at once", 13),
        (never_try_held_runs_again, "never recovered", 18),
        (leave_a_stalled_batch_with_its_worker, "waited in a batch", 0),
        (spare_a_worker_that_ignores_a_halt, "never recovered", 11),
        (find_no_lost_run_in_an_audit, "never recovered", 19),
        (keep_the_first_arguments_of_a_burst, "the arguments of its last call", 0),
        (leave_the_quiet_period_as_it_was, "started in its quiet period", 0),
        (put_a_debounced_run_off_for_ever, "past its longest wait", 0),
        (start_a_debounced_run_beside_the_one_before, "of one key execute at once", 1),
        (dispatch_runs_that_have_yet_to_be_cancelled_for_their_expiry, "dispatched after its expiry", 2),
        (forget_the_later_expiries, "sleeps past the expiry", 3),
        (expire_runs_that_have_started, "expired after it had started", 3),
        (fire_a_paused_schedule, "a schedule that is paused", 5),
        (drop_a_schedules_options, "lacks the options", 0),
        (fire_on_a_day_off, "is for a day off", 0),
        (let_jitter_pass_the_next_slot, "passes the next slot", 1),
        (let_jitter_bring_a_run_forward, "due before their slots", 5),
        (drop_a_slot_that_jitter_has_put_in_line, "each slot of the calendar once", 0),
        (count_a_shared_limit_for_each_job, "passed the shared concurrency", 0),
        (count_a_shared_limit_for_all_keys, "its shared limit has room", 0),
        (forget_a_shared_rate_at_a_restart, "the shared rate of", 5),
        (let_a_crash_loop_run_free, "keeps killing workers", 11),
        (serve_the_oldest_run_first, "starves behind", 10),
        (start_a_newcomer_in_debt, "starves behind", 10),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_planted_fault_is_caught(plant, complaint, known_seed, monkeypatch):
    plant(monkeypatch.setattr)

    assert is_caught(complaint, known_seed, with_workflows=False)
