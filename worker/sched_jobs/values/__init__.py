"""Objects of users' classes travel as plain data, and are rebuilt from the annotations of their job."""
