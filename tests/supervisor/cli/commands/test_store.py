import pytest

JOBS = "from sched_jobs import job\n@job\ndef send(to): ..."

pytestmark = pytest.mark.usefixtures("folder")


def test_a_backup_of_the_store_in_use_starts_a_supervisor(cli, supervisor):
    supervisor.serve(JOBS, "--store", "elsewhere.db", workers=1)
    run = supervisor.client.using(delay="1h").enqueue("jobs.send", "a")
    assert "elsewhere.db" in cli("backup", "copy.db").stdout
    supervisor.stop()
    supervisor.start("jobs", "--store", "copy.db", workers=1)
    assert supervisor.client.show(run.id).args == ("a",)


def test_a_backup_needs_a_store_on_this_machine(cli):
    assert "no store file" in cli("backup", "copy.db", code=1).stderr
    assert "supervisor's machine" in cli("--address", "tcp://127.0.0.1:1", "backup", "copy.db", code=1).stderr


def test_a_stopped_supervisors_store_moves_to_postgresql_for_good(cli, supervisor, postgres_url):
    supervisor.serve(JOBS, workers=1)
    run = supervisor.client.using(delay="1h").enqueue("jobs.send", "a")
    assert str(supervisor.pid) in cli("migrate", postgres_url, code=1).stderr
    supervisor.stop()
    assert "with 1 run" in cli("migrate", postgres_url).stdout
    supervisor.start("jobs", "--store", postgres_url, workers=1)
    assert supervisor.client.show(run.id).args == ("a",)

    supervisor.stop()
    # The file that was left behind is no longer the store.
    for words in ["backup", "copy.db"], ["keys", "list"], ["keys", "add", "shop", "--role", "client"]:
        assert "keeps its store elsewhere" in cli(*words, code=1).stderr
    assert "Name that with --from" in cli("migrate", postgres_url, code=1).stderr


def test_the_store_that_the_settings_name_is_the_one_that_moves(cli, supervisor, postgres_url, monkeypatch):
    supervisor.serve(JOBS, workers=1).stop()  # This leaves an empty store in the state folder.
    supervisor.start("jobs", "--store", "elsewhere.db", workers=1)
    run = supervisor.client.using(delay="1h").enqueue("jobs.send", "a")
    supervisor.stop()
    monkeypatch.setenv("SCHED_STORE", "elsewhere.db")
    assert "elsewhere.db, with 1 run" in cli("migrate", postgres_url).stdout
    supervisor.start("jobs", "--store", postgres_url, workers=1)
    assert supervisor.client.show(run.id).args == ("a",)


def test_settings_that_already_name_the_target_leave_the_folders_store_to_move(
    cli, supervisor, postgres_url, monkeypatch
):
    supervisor.serve(JOBS, workers=1).stop()
    monkeypatch.setenv("SCHED_STORE", postgres_url)
    assert "sched.db, with 0 runs" in cli("migrate", postgres_url).stdout


@pytest.mark.parametrize("words", [["add", " ", "--role", "client"], ["revoke", "x" * 501]])
def test_a_bad_name_for_a_key_is_refused_in_plain_words(cli, words):
    assert "the key's name must be text of 1 to 500" in cli("keys", *words, code=2).stderr
