"""These modules run the lines of a user crontab as jobs."""
