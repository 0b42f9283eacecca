import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

from tests.helpers import long_table, seasonal_panel
from tubeloss import plot
from tubeloss.report.figures import evaluation_pictures

BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
HOSTILE = "<script>alert(1)</script> $x^{$ 東京"
# A frame can be narrower than a headless window, and lets the outer page measure the report.
FRAME = '<iframe style="width: %dpx; height: 700px; border: 0" srcdoc="%s"></iframe>'
PROBE = """<meta charset="utf-8"><script>
    const measure = ({contentDocument: page}) => {
        const box = query => page.querySelector(query).getBoundingClientRect();
        return {
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            drawn: [...page.images].map(image => image.naturalWidth > 0 && image.width > 280),
            verdictFirst: box('#verdict').bottom < Math.min(box('img').top, 700),
            scripts: page.scripts.length,
            text: page.body.innerText,
        };
    };
    onload = () => {
        document.title = JSON.stringify([...document.querySelectorAll('iframe')].map(measure));
    };
</script>"""


@pytest.fixture(scope="module")
def written():
    """The pages are written once, though `run` belongs to a single test."""
    return []


@pytest.fixture
def reports(written, run, houses, new_houses):
    if written:
        return written
    for name, (X, y) in [("train", houses), ("new", new_houses)]:
        table = X.assign(town=X["town"].replace("Cork", HOSTILE), **{f"{HOSTILE} price": y})
        table.rename(columns={"area": f"{HOSTILE} area"}).to_csv(f"{name}.csv", index=False)
    run(f"fit train.csv --target '{HOSTILE} price' -o m.tube --preset fast --calibrate-by town")
    run("evaluate m.tube new.csv --report table.html")
    long_table(seasonal_panel(2, 300)).replace("s0", HOSTILE).to_csv("days.csv", index=False)
    run("forecast days.csv --time ds --target y --horizon 7 --report forecast.html")
    written += [Path(name).read_text("utf-8") for name in ("table.html", "forecast.html")]
    return written


def rendered(pages, widths, folder):
    frames = [FRAME % (width, html.escape(page)) for page in pages for width in widths]
    (folder / "probe.html").write_text(PROBE + "".join(frames), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [BROWSER, *flags.split(), f"--user-data-dir={folder / 'profile'}"]
    dom = subprocess.run(
        [*command, (folder / "probe.html").as_uri()], capture_output=True, check=True, timeout=120
    ).stdout.decode()
    return json.loads(html.unescape(re.search(r"<title>(\[{.*?}\])</title>", dom, re.DOTALL)[1]))


def test_pages_are_self_contained_and_keep_text_as_text(reports):
    for page in reports:
        assert "<script" not in page
        assert "&lt;script&gt;" in page
        assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert all(text in reports[1] for text in ["Past forecasts for s1", "by steps ahead", "Naive"])


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed.")
def test_pages_render_wide_and_narrow(reports, tmp_path):
    frames = rendered(reports, (1280, 360), tmp_path)
    assert len(frames) == 4
    for seen in frames:
        assert (seen["overflow"], seen["scripts"], seen["verdictFirst"]) == (0, 0, True)
        assert len(seen["drawn"]) >= 7
        assert all(seen["drawn"])
        assert all(text in seen["text"] for text in ["promised 9", "worst misses", HOSTILE])


def test_widths_that_differ_only_by_rounding_get_no_plot_of_drivers(house_model, new_houses):
    result = house_model.evaluate(new_houses[0][:20], new_houses[1][:20])
    even = replace(result, predict_interval=lambda rows: np.c_[rows["area"], rows["area"] + 0.1])
    assert 0 < even.width_drivers.sum() < 1e-9
    fourth = next(islice(evaluation_pictures(even), 3, None))
    assert fourth.title.startswith("Coverage by")


@pytest.mark.parametrize("rows", [1, 3])
def test_a_report_on_very_few_rows(run, rows):
    lines = Path("new.csv").read_text("utf-8").splitlines(keepends=True)
    Path("few.csv").write_text("".join(lines[: 1 + rows]), "utf-8")
    run("evaluate m.tube few.csv --report few.html")
    assert "weak evidence" in Path("few.html").read_text("utf-8")


def test_plots_draw_the_evaluation_s_numbers(house_model, new_houses):
    result = house_model.evaluate(*new_houses)
    axes = iter(Figure().subplots(5))
    missed = plot.intervals(result, next(axes), most_rows=1000).lines[1].get_ydata()
    assert sorted(missed) == sorted(new_houses[1][~result.is_covered])
    observed = plot.calibration(result, next(axes)).lines[1].get_xydata()
    assert dict(observed.tolist()) == result.curve
    fifths = plot.coverage_by_width(result, next(axes)).lines[1].get_xdata()
    assert np.mean(fifths) == pytest.approx(result.coverage, abs=0.03)
    towns = plot.coverage_by_feature(result, "town", next(axes)).get_yticklabels()
    assert [label.get_text() for label in towns] == ["Bern", "Cork", "Århus"]
    bars = plot.width_drivers(result, next(axes)).patches
    assert [bar.get_width() for bar in bars] == list(result.width_drivers)
