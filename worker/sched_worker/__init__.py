"""This package holds the worker process (`child`) and the pool that manages such processes (`pool`)."""
