"""Makes docs/viewer.png from the sessions of sample_store.py. It needs Playwright and Chromium on PATH."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

HERE = Path(__file__).parent
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    subprocess.run([sys.executable, HERE / "sample_store.py", f"{folder}/sample.db"], check=True)
    command = [sys.executable, "-m", "turnkeep", "--db", f"{folder}/sample.db", "web", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as viewer:
        try:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
            tab = browser.new_page(viewport={"width": 1240, "height": 1300}, device_scale_factor=1.25)
            tab.goto(viewer.stdout.readline().strip())
            tab.get_by_text("Customers are charged twice").click()
            tab.wait_for_selector(".interrupted")
            tab.mouse.move(0, 0)
            tab.screenshot(path=HERE.parent / "docs/viewer.png")
        finally:
            viewer.terminate()
