"""These modules hold the SQL for each table, written once for both databases."""
