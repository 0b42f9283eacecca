"""HTML reports: the verdict first, then the plots and the worst misses.

A report is one page that needs no other file, script or connection. It shows values from the
table, so share it as you would share the table.
"""

from tubeloss.report.pages import write_evaluation, write_forecast

__all__ = ["write_evaluation", "write_forecast"]
