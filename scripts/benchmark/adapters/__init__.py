"""One module for each system, imported by its clients and by its workers.

Every adapter has:

    enqueue(body, times=1)    that many acknowledged calls, one after another, for `probe.perform(body)`
    commands()                the command lines that bring up WORKERS worker processes

and, where the system needs or offers it:

    install()                 create its tables, once
    start()                   in place of commands(), for a system that lives inside its client
    is_ready()                whether it accepts runs yet
    enqueue_many(body, size)  one bulk call
    round_trip(body)          one call, and the wait until its success is stored
    schedule(name, cron, body)  add a schedule: six fields, seconds first, in UTC

Peers keep no results and log only warnings. Ours runs on its defaults, with history and output capture.
"""

WORKERS = 2
