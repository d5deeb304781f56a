"""These modules decide which worker gets which ready runs."""
