"""Wrong values, and the places in some JSON where they can be put."""


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


JUNK = [
    None,
    True,
    0,
    -1.5,
    "",
    "function",
    "namespace",
    "reasoning",
    [],
    [1],
    [{}],
    {},
    {"type": []},
]
