"""Redraw the manual's pictures by running the examples that they stand beside."""

import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.pages import FIGURES
from tests.helpers import run_examples

PAGES = ["house-price", "delivery-time", "stock", "forecasting"]
DEMO = [sys.executable, "-m", "tubeloss", "demo", "--report", "report.html"]
SCREENSHOT = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
SCREENSHOT += ["--hide-scrollbars", "--window-size=1120,700", "--screenshot=report.png"]


def main():
    with TemporaryDirectory() as folder, chdir(folder):
        for page in PAGES:
            run_examples(f"docs/{page}.md")
        subprocess.run(DEMO, check=True)
        subprocess.run([*SCREENSHOT, Path("report.html").resolve().as_uri()], check=True)
        for picture in Path().glob("*.png"):
            shutil.copy(picture, FIGURES)


if __name__ == "__main__":
    main()
