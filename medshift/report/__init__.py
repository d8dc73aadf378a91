"""Tables and figures from saved results."""


def write_report(*a, **k):
    pass
