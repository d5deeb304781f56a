"""One module for each workflow engine.

They are adapters like the others, but what they enqueue is a workflow: STEPS steps that do nothing, and then
`probe.perform(body)`. Each also has:

    complete()            enqueue one such workflow, and wait for its result
    put_to_sleep(size)    in one call, enqueue workflows that each count, and then sleep for a day

and, where the engine has messages:

    listen()              enqueue a workflow that counts, waits for a message and stamps; return its address
    send(address)         send it that message

RESUMES_SLEEPERS is set where a start must run each sleeping workflow again, so that it counts again.
"""

STEPS = 10
SLEEP_SECONDS = 24 * 3600
WORKER_POLL_SECONDS = 0.01  # at 1 ms, idle Absurd and DBOS each keep about half a core busy, or more
RESULT_POLL_SECONDS = 0.001  # only while a caller waits, so an idle system does not pay for it
