"""Self-contained HTML pages: the verdict first, then the plots and the worst misses."""

from tubeloss.report.pages import write_evaluation, write_forecast

__all__ = ["write_evaluation", "write_forecast"]
