"""In the annotations of `JobSpec.hints`, these names stand for plain types, which JSON can be read as."""

PLAIN_TYPES = {
    **dict.fromkeys(("bool", "int", "float", "str", "list", "tuple", "set", "frozenset", "dict"), "builtins"),
    **dict.fromkeys(("date", "datetime", "time", "timedelta"), "datetime"),
    **dict.fromkeys(("Sequence", "Mapping"), "collections.abc"),
    "Decimal": "decimal",
    "UUID": "uuid",
}
"""Each is given with its module, which a worker is spared importing."""
