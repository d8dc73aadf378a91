"""Tables, figures and one HTML page, from saved results alone."""

from medshift.report.writer import write_report

__all__ = ["write_report"]
