"""A schedule without `tz` follows TIME_ZONE."""

_EARLY = """
    from sched_jobs import cron, daily, every, job

    job(daily("09:00"), name="before_setup")(lambda: None)

    import django
    django.setup()

    job(cron("0 9 * * *"), name="after_setup")(lambda: None)
    job(daily("09:00", tz="Asia/Tokyo"), name="own_zone")(lambda: None)
    job(every("1d"), name="interval")(lambda: None)
"""


def test_schedules_follow_time_zone_but_a_crontabs_do_not(unopened_site):
    site = unopened_site.install(TZ="UTC")
    site.write("early.py", _EARLY)
    site.write("lines", "0 9 * * * true\n")
    site.start("early", "--crontab", "lines", "--paused", workers=1)
    site.check("""
        from sched_jobs import daily
        jobs.same.schedule("by job", daily("09:00"), args=(1,))
        Client().schedule(jobs.same.name, "by client", daily("09:00"), args=(1,))
    """)

    chicago = "daily 09:00 America/Chicago"
    in_code = [
        "cron 0 9 * * * America/Chicago",
        chicago,
        "cron 0 9 * * *",
        "every 1d",
        "daily 09:00 Asia/Tokyo",
    ]
    assert [str(each.rule) for each in site.client.schedules()] == [*in_code, chicago, chicago]
    assert chicago in site.sched("check", "early").stdout


def test_the_fixture_follows_time_zone(unopened_site):
    site = unopened_site.install(TZ="UTC")
    site.write("early.py", _EARLY)
    source = """
        import early
        from sched_supervisor.testing import Sched
        with Sched() as sched:
            print(sched.client.schedules("before_setup")[0].rule)
    """
    assert site.python(source) == "daily 09:00 America/Chicago\n"


def test_settings_that_are_configured_by_hand_count_only_if_they_name_a_zone(unopened_site):
    source = """
        from django.conf import settings
        from sched_jobs import daily, job
        settings.configure()
        print(job(daily("09:00"), name="a")(lambda: None).spec.schedule)
        settings.TIME_ZONE = "Asia/Tokyo"
        print(job(daily("09:00"), name="b")(lambda: None).spec.schedule)
    """
    assert unopened_site.python(source) == "daily 09:00\ndaily 09:00 Asia/Tokyo\n"
