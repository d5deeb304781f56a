"""These modules accept requests and reports, over Unix sockets and TCP."""
