"""One call of a logger gives one record, in the form that the application has set up."""

import json
import textwrap

import pytest

from sched_protocol.limits import MIB
from tests.harness import TIMEOUT

JOBS = """
import logging, logging.config, logging.handlers, queue, sys
from logging import FileHandler
from sched_jobs import job

class Masking(logging.Formatter):
    def format(self, record):
        return super().format(record).replace("4242", "****")

def masked(handler):
    handler.setFormatter(Masking("<%(message)s>"))
    return handler

log = logging.getLogger("shop")
{setup}

@job
def do(source):
    exec(source, globals())

@job
async def do_async(source):
    exec(source, globals())
"""


class Logs:
    def __init__(self, supervisor, setup="", *flags):
        self.supervisor = supervisor
        source = JOBS.replace("{setup}", textwrap.dedent(setup))
        self.client = supervisor.serve(source, "--log-format", "json", *flags, workers=1).client

    def of(self, source, job="jobs.do"):
        """What is kept with the run, and the run's own records in the supervisor's log."""
        run = self.client.enqueue(job, source)
        run.result(TIMEOUT)
        last = self.client.enqueue(job, "1 / 0")
        self.supervisor.wait_for_log(f"Run {last.id} of {job} failed")
        records = [record for record in self.records() if record.get("speaker") == f"run {run.id}"]
        return "".join(chunk.text for chunk in run.logs()), records

    def records(self):
        return [json.loads(line) for line in self.supervisor.log.rpartition("\n")[0].splitlines()]


@pytest.mark.parametrize("job", ["jobs.do", "jobs.do_async"])
def test_with_no_set_up_each_call_is_a_record_with_its_level_logger_and_fields(supervisor, job):
    source = "print('before'); log.error('card %s', 7, extra={'order': 1, 'level': 'x'})\n"
    source += "log.info('two\\nlines')"

    text, records = Logs(supervisor).of(source, job)

    assert text == 'before\nERROR shop: card 7 {"order": 1, "level": "x"}\nINFO shop: two\nlines\n'
    assert [(r["level"], r.get("logger"), r["message"], r.get("fields")) for r in records] == [
        ("info", None, "before", None),
        ("error", "shop", "card 7", {"order": 1, "level": "x"}),
        ("info", "shop", "two\nlines", None),
    ]
    assert {(record["run"], record["job"]) for record in records} == {(1, job)}


def test_the_log_level_goes_by_each_records_own(supervisor):
    logs = Logs(supervisor, "log.error('at import')", "--log-level", "warning")

    text, records = logs.of("print('a'); log.info('b'); log.error('c'); log.log(35, 'd')")

    assert len(text.splitlines()) == 4
    assert [(record["level"], record["message"]) for record in records] == [("error", "c"), ("warning", "d")]
    assert [r["level"] for r in logs.records() if r["message"] == "at import"] == ["error"]


def test_the_text_log_names_the_run_the_job_and_the_logger(supervisor):
    client = supervisor.serve(JOBS.replace("{setup}", ""), workers=1).client

    client.enqueue("jobs.do", "log.error('a\\nb\\x1b', extra={'n': 1})")

    supervisor.wait_for_log('ERROR   run 1 | [jobs.do] shop: a {"n": 1}\n')
    supervisor.wait_for_log("ERROR   run 1 | b\\x1b\n")


SET_UPS = {
    "a handler on a logger": "log.addHandler(masked(logging.StreamHandler()))",
    "basicConfig": "logging.basicConfig(handlers=[masked(logging.StreamHandler(sys.stdout))])",
    "dictConfig": """
        logging.config.dictConfig({
            "version": 1,
            "formatters": {"masking": {"()": Masking, "fmt": "<%(message)s>"}},
            "handlers": {"out": {"class": "logging.StreamHandler", "formatter": "masking"}},
            "loggers": {"shop": {"handlers": ["out"], "propagate": False}},
        })""",
    "both streams": """
        logging.basicConfig(handlers=map(masked, map(logging.StreamHandler, (sys.__stdout__, None))))""",
    "a file alone": "logging.basicConfig(handlers=[masked(logging.handlers.RotatingFileHandler('app.log'))])",
    "a file and a stream": """
        logging.basicConfig(handlers=[logging.FileHandler("app.log"), masked(logging.StreamHandler())])""",
    "/dev/stdout": "logging.basicConfig(handlers=[masked(logging.FileHandler('/dev/stdout'))])",
    "a handler's filter": """
        def mask(record):
            record.msg = "<%s>" % record.msg.replace("4242", "****")
            return True
        logging.basicConfig(format="%(message)s")
        logging.root.handlers[0].addFilter(mask)""",
    "a queue": """
        log.addHandler(logging.handlers.QueueHandler(records := queue.Queue()))
        logging.handlers.QueueListener(records, masked(logging.StreamHandler())).start()
        import sched_worker.child.output.log_records as patient
        patient._QUEUE_SECONDS = 60""",
    "a stream that masks": """
        class Stream:
            out = sys.stderr
            flush = out.flush
            def write(self, text):
                text = text.replace("4242", "****").replace("shop: ", "<").replace("\\n", ">\\n")
                self.out.write("" if text in ("ERROR", "WARNING", " ") else text)
        sys.stderr = Stream()""",
    "the handler that the first call installs": """
        logging.warning("starting")
        masked(logging.root.handlers[0])""",
    "structlog": """
        import structlog
        structlog.configure([lambda _, __, event: "<%s>" % event["event"].replace("4242", "****")])
        log = structlog.get_logger()""",
    "structlog through logging": """
        import structlog
        logging.basicConfig(format="<%(message)s>")
        structlog.configure(
            [lambda _, __, event: event["event"].replace("4242", "****")],
            logger_factory=structlog.stdlib.LoggerFactory(),
            wrapper_class=structlog.stdlib.BoundLogger,
        )
        log = structlog.get_logger("shop")""",
    "loguru": """
        from loguru import logger
        logger.configure(
            handlers=[{"sink": sys.stderr, "format": "{message}"}],
            patcher=lambda record: record.update(message="<%s>" % record["message"].replace("4242", "****")),
        )
        log = logger""",
    "logging through loguru": """
        from loguru import logger
        logger.configure(handlers=[{"sink": sys.stderr, "format": "{message}"}])
        class Intercept(logging.Handler):
            def emit(self, record):
                frame = sys._getframe(1)
                while frame.f_code.co_filename == logging.__file__:
                    frame = frame.f_back
                assert frame.f_code.co_filename == "<string>", "it cannot find the caller"
                logger.log(record.levelname, self.format(record))
        logging.basicConfig(handlers=[masked(Intercept())])""",
}


@pytest.mark.parametrize("name", SET_UPS)
def test_an_applications_set_up_gives_the_one_record_and_nothing_passes_it_by(supervisor, name):
    text, records = Logs(supervisor, SET_UPS[name]).of("log.error('card 4242'); log.warning('again')")

    assert text == "<card ****>\n<again>\n"
    assert [(r["level"], r["message"]) for r in records] == [("error", "<card ****>"), ("warning", "<again>")]
    assert "card 4242" not in supervisor.log


@pytest.mark.parametrize(
    "setup",
    [
        "import structlog; log = structlog.get_logger()",
        "from loguru import logger as log",
        "from rich.logging import RichHandler; logging.basicConfig(handlers=[RichHandler()])",
    ],
)
def test_a_librarys_default_format_gives_one_record_at_its_level(supervisor, setup):
    source = "try: 1 / 0\nexcept Exception: log.exception('DECLINED'.lower())"

    text, [record] = Logs(supervisor, setup).of(source)

    assert (record["level"], record["message"] + "\n") == ("error", text)
    assert (text.count("declined"), "ZeroDivisionError" in text) == (1, True)


@pytest.mark.parametrize(
    "setup",
    [
        "logging.basicConfig(level='CRITICAL')",
        "log.addFilter(lambda record: False)",
        "logging.basicConfig(); logging.root.handlers[0].addFilter(lambda record: False)",
        "logging.basicConfig(filename='app.log'); logging.root.handlers[0].setLevel('CRITICAL')",
        "log.addHandler(logging.FileHandler('audit.log')); log.propagate = False",
        "log.addHandler(logging.handlers.BufferingHandler(10))",
        "logging.basicConfig(); logging.root.handlers[0].level = 50; log.handlers = [FileHandler('a')]",
    ],
)
def test_what_the_application_keeps_to_itself_is_not_written(supervisor, setup):
    assert Logs(supervisor, setup).of("log.error('card 4242')") == ("", [])


def test_fields_do_not_pass_by_the_applications_formatter(supervisor):
    Logs(supervisor, "logging.basicConfig()").of("log.error('declined', extra={'card': 'tok_4242'})")

    assert "tok_4242" not in supervisor.log


def test_records_stay_the_same_after_a_job_has_used_the_root_logger_or_configured_it(supervisor):
    logs = Logs(supervisor, "logging.getLogger('library').addHandler(logging.NullHandler())")

    assert logs.of("logging.info('a'); log.info('b')")[0] == "INFO root: a\nINFO shop: b\n"
    for _ in range(2):
        assert logs.of("logging.basicConfig(format='[%(message)s]', level=10); log.debug('c')")[0] == "[c]\n"
    assert logs.of("log.debug('d'); logging.getLogger('library').info('e')")[0] == "INFO library: e\n"


def test_long_records_of_several_threads_arrive_whole(supervisor):
    source = """if True:
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(log.error, [letter * 30_000 for letter in "abcdefgh"]))"""

    _, records = Logs(supervisor).of(source)

    assert sorted(record["message"] for record in records) == [letter * 30_000 for letter in "abcdefgh"]


def test_an_error_after_too_much_output_still_reaches_the_log_once(supervisor):
    text, records = Logs(supervisor).of(f"print('x' * {2 * MIB}); log.info('quiet'); log.error('late')")

    assert text.endswith("INFO shop: quiet\nERROR shop: late\n")
    assert [record["level"] for record in records if "late" in record["message"]] == ["error"]


def test_odd_fields_and_bad_calls_cost_no_record_and_fail_no_job(supervisor):
    source = "log.info('\\ud800', extra={'a': float('nan'), 'b': {(1,): object}}); log.info('%d', 'x')"

    text, records = Logs(supervisor).of(source)

    assert (records[0]["message"], records[0]["fields"]["a"]) == ("\\ud800", "nan")
    assert "--- Logging error ---" in text


def test_an_installed_librarys_info_is_kept_only_if_the_application_asks_for_it(supervisor):
    source = "import httpx; httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200)))"
    source += ".get('http://localhost/?key=4242')"
    logs = Logs(supervisor)

    assert logs.of(source) == ("", [])
    assert "4242" in logs.of(f"logging.basicConfig(); {source}")[0]


@pytest.mark.parametrize(
    "change",
    [
        "logging.config.dictConfig({'version': 1})",
        "logging.basicConfig(force=True); import colorsys",
        "logging.root.addFilter(lambda record: False)",
        "logging.root.handlers[0].setFormatter(None)",
        "logging.root.handlers[0].setLevel('CRITICAL')",
    ],
)
def test_a_job_that_undoes_the_set_up_costs_the_next_job_neither_records_nor_masking(supervisor, change):
    logs = Logs(supervisor, SET_UPS["basicConfig"])

    logs.of(change)

    assert logs.of("log.error('card 4242')")[0] == "<card ****>\n"


@pytest.mark.parametrize(
    "setup",
    [
        "from loguru import logger as log; log.remove()\n"
        "log.add(sys.stderr, format='{message}', enqueue=True)",
        "import io; sys.stdout = io.TextIOWrapper(sys.stdout.buffer); log.error = print",
    ],
)
def test_what_a_sink_or_stream_delays_stays_with_its_run_in_a_batch(supervisor, setup):
    client = Logs(supervisor, setup).client

    runs = client.enqueue_many("jobs.do", [(f"log.error('{number}')",) for number in range(30)])

    assert ["".join(chunk.text for chunk in run.logs(follow=True)) for run in runs] == [
        f"{n}\n" for n in range(30)
    ]


def test_a_record_that_a_later_run_flushes_is_not_given_to_that_run(supervisor):
    logs = Logs(
        supervisor, "log.addHandler(logging.handlers.MemoryHandler(9, target=logging.StreamHandler()))"
    )
    logs.of("log.info('earlier')")

    assert logs.of("log.info('own'); log.error('flush')")[0] == "own\nflush\n"


def test_a_job_that_applies_the_same_configuration_again_keeps_its_worker(supervisor):
    configure = """logging.config.dictConfig({
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"out": {"class": "logging.StreamHandler"}},
        "root": {"handlers": ["out"]},
    })"""
    logs = Logs(supervisor, configure)

    for _ in range(2):
        assert logs.of(f"{configure}; log.error('seen')")[0] == "seen\n"

    assert "Replacing" not in supervisor.log
