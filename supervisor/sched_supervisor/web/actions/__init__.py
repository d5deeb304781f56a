"""These modules carry out what the buttons ask for."""
