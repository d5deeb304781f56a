"""These modules integrate Django's connections and tasks. Nothing imports them in a process without it."""
