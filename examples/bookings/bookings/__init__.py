"""Room bookings, as an example of jobs for sched-supervisor."""
