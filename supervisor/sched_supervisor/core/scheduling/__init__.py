"""These modules turn the slots of schedules into runs."""
