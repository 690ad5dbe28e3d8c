import io
import os
import shutil

import pandas as pd
import pytest
from selenium import webdriver
from selenium.webdriver.support.ui import WebDriverWait

QUIET = ["disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-first-run"]


class Reader:
    """What the tests do in any browser."""

    def open(self, page, width=1200, dark=False):
        """A copy of the page, away from every other file."""
        self.folder = self.new_folder("alone")
        self.prepare(width, dark)
        self.get(shutil.copy(page, self.folder / "report.html").as_uri())
        self.until(lambda: self.text("#count") and self.all(".panels svg"))

    def until(self, condition):
        return WebDriverWait(self, 30, 0.05).until(lambda _: condition())

    def all(self, selector, what="e.textContent"):
        return self.execute_script(f"return [...document.querySelectorAll(arguments[0])].map(e => {what})", selector)

    def text(self, selector):
        return " ".join(" ".join(self.all(selector)).split())

    def one(self, selector):
        return self.find_element("css selector", selector)

    def place(self):
        """How far the page is scrolled, once it has come to rest."""
        return self.execute_script("return new Promise(done => setTimeout(() => done(scrollY), 150))")

    def offered(self, name):
        """The table that a download button holds."""
        return pd.read_csv(io.StringIO(self.execute_script("return unpack(data.tables[arguments[0]])", name)))

    def downloaded(self, selector):
        before = set(self.folder.glob("*.csv"))
        self.execute_script("arguments[0].click()", self.one(selector))
        return pd.read_csv(self.until(lambda: set(self.folder.glob("*.csv")) - before).pop())

    def rows(self, selector):
        return self.all(f"{selector} tbody tr", "[...e.cells].map(cell => cell.textContent)")


class Browser(Reader, webdriver.Chrome):
    def prepare(self, width, dark):
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
        self.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(self.folder)})


class Firefox(Reader, webdriver.Firefox):
    def prepare(self, width, dark):
        self.set_window_size(width, 800)


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    binary, driver = shutil.which("firefox-esr") or shutil.which("firefox"), shutil.which("geckodriver")
    if not (binary and driver):
        pytest.skip("needs firefox and geckodriver on the PATH")
    options = webdriver.FirefoxOptions()
    options.binary_location = binary
    options.add_argument("--headless")
    with Firefox(options, webdriver.FirefoxService(driver)) as browser:
        browser.new_folder = tmp_path_factory.mktemp
        yield browser


@pytest.fixture(params=["browser", "firefox"])
def any_browser(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    binary, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (binary and driver):
        (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)(
            "needs chromium and chromedriver on the PATH"
        )
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Without that cache, Back loads the page anew, which is the harder case.
    flags = ["headless", "disable-gpu", "disable-dev-shm-usage", "disable-back-forward-cache", *QUIET]
    for flag in [*flags, *["no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(f"--{flag}")
    with Browser(options, webdriver.ChromeService(driver)) as browser:
        browser.new_folder = tmp_path_factory.mktemp
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.get_log("browser") == []
