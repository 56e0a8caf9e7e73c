"""Makes the README's picture of the page: `python web/screenshot.py target/debug/landfall`. It needs chromium."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs/forecast.png"


def main(binary: str) -> None:
    with subprocess.Popen([binary, "ui", "--demo", "--port", "0"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            (address,) = re.findall(r"http://\S+", server.stdout.readline())
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                page = browser.new_page(viewport={"width": 1280, "height": 820})
                page.goto(f"{address}#/forecast?example=pretrain")
                page.get_by_text("Any one of these").wait_for()
                page.screenshot(path=PICTURE)
        finally:
            server.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
