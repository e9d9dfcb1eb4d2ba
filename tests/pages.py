"""Checks of a written page: in a real browser, and of the lines that it gives to load each file."""

import html
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


@contextmanager
def opened(path, width=1040):
    """The page with its plots drawn. It must cause no request, dialog or error."""
    from playwright.sync_api import sync_playwright

    if CHROMIUM is None:
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, events = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or events.append(r.url))
        page.on("console", lambda message: message.type != "error" or events.append(message.text))
        for kind in ("dialog", "pageerror"):
            page.on(kind, events.append)
        page.goto(path.resolve().as_uri())
        page.wait_for_selector("body[data-drawn]", timeout=120_000)
        yield page
        assert events == []


def assert_page(path):
    """On a phone, the verdict comes first, nothing is too wide, and every plot shows data."""
    if CHROMIUM is None:
        return
    with opened(path, width=375) as page:
        assert page.locator("nav + .verdict").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        plots = page.locator(".plot:visible").count()
        assert page.locator(".plot:visible:has(.trace path)").count() == plots > 0


def assert_files_load(folder, *names):
    """The report's lines for just these files run in `folder`."""
    page = (folder / "report.html").read_text("utf-8")
    found = {k: html.unescape(x) for k, x in re.findall(r'(?s)data-file="(.*?)">(.*?)</pre>', page)}
    assert set(found) == set(names)
    found.pop("isaac_lab.py", None)  # It needs Isaac Lab.
    if command := found.pop("c/torquefit.h", None):
        subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)
        (folder / "self-test").unlink()
    script = [sys.executable, "-B", "-c", "\n".join(found.values())]
    # A command that ran in this process has set that variable.
    subprocess.run(script, cwd=folder, check=True, env=os.environ | {"PYTHONSAFEPATH": ""})
