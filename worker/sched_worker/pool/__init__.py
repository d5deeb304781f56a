"""This code runs in a supervisor or a `sched-worker`. It never imports `child` or the user's code."""
