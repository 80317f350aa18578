"""The page at /, in Debian's chromium. `make test-page` runs this."""

import os
import shutil

import pytest
from text.folders import causal_folder

from .server import serving, wait_until

pytestmark = pytest.mark.skipif(
    "PYINTERP_TEST_PAGE" not in os.environ, reason="`make test-page` runs this"
)

MARKUP = '<img src=x onerror="document.title=1"><b>'
SAYING = """
import pyinterp
pyinterp.current_tenant().declare(request_params={"says": "the Nile", "loud": False, "gain": 0.5})

@pyinterp.override("pyinterp::sample")
def sample(base, logits):
    request = pyinterp.current_request()
    text = request.params["says"].upper() if request.params["loud"] else request.params["says"]
    request.emit("<i>gain", request.params["gain"])
    request.state["said"] = request.state.get("said", 0) + 1
    return [*text.encode(), 256][request.state["said"] - 1]
"""


def browser():
    """It can resolve no name, so it reaches nothing but loopback's address."""
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (
        "--headless",
        "--no-sandbox",  # CI runs as root.
        "--no-proxy-server",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-dev-shm-usage",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ):
        options.add_argument(flag)
    # Given a driver, selenium neither looks for one online nor sends statistics.
    return webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver")))


class Page:
    def __init__(self, driver):
        self.driver = driver

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def texts(self, selector):
        return [each.get_property("textContent") for each in self.all(selector)]

    def type(self, selector, text, index=0):
        self.all(selector)[index].clear()
        self.all(selector)[index].send_keys(text)

    def send(self):
        (button,) = self.all("#send")
        button.click()
        wait_until(button.is_enabled)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("page")
    causal_folder(directory / "letters")
    (directory / "saying.py").write_text(SAYING)
    tenants = [f"--tenant={name}={directory / 'saying.py'}" for name in ("a", "org/b:1")]
    with (
        serving(directory / "letters", *tenants, "--tenant=plain", keys="k") as server,
        browser() as driver,
    ):
        yield driver, f"http://{server.address}/"


@pytest.fixture
def page(site):
    driver, url = site
    driver.get(url)
    page = Page(driver)
    wait_until(lambda: "API key" in page.texts("#problem")[0])
    page.type("#key", "k\n")
    wait_until(lambda: len(page.all(".params input")) == 6)
    yield page
    loaded = driver.execute_script(
        "return performance.getEntriesByType('resource').map(r => r.name)"
    )
    assert loaded and all(name.startswith(url) for name in loaded)
    assert [row for row in driver.get_log("browser") if row["source"] != "network"] == []


@pytest.mark.parametrize("chat", [True, False])
def test_answers_stand_side_by_side_with_their_first_difference_marked(page, chat):
    assert page.texts(".name") == ["a", "org/b:1", "plain"]
    page.all(".remove")[2].click()
    if not chat:
        page.all("#chat")[0].click()
    page.type(".params input", "the Pô", 3)
    page.type(".params input", "2", 5)
    page.send()
    assert page.texts(".answer") == ["the Nile", "the Pô"]
    assert page.texts(".answer .differs") == ["N", "P"]
    assert [text.split() for text in page.texts(".outputs dd")] == [["0.5"] * 9, ["2"] * 8]
    assert all(" tokens · first in " in text for text in page.texts(".speed"))
    left, right = (each.rect for each in page.all("section"))
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]


def test_a_less_likely_token_is_shaded_more(page):
    page.send()
    spans = page.all("section:last-child .answer span")
    likelihoods = [float(each.get_property("title").split()[1]) for each in spans[:8]]
    colours = [each.value_of_css_property("background-color") for each in spans[:8]]
    opacities = [float(colour.strip(")").split(",")[3]) for colour in colours]
    assert len(set(likelihoods)) > 1
    assert opacities == pytest.approx([0.6 * (1 - each) for each in likelihoods], abs=0.01)


def test_what_a_model_or_the_server_says_stays_text(page):
    page.type(".params input", MARKUP)
    page.all(".params input")[4].click()
    page.type("#tenant", f"{MARKUP}\n")
    page.send()
    assert page.texts(".answer")[:2] == [MARKUP, "THE NILE"] and page.texts("dt")[0] == "<i>gain"
    assert "<img" in page.texts("section .error")[3]
    assert not page.all("img, b, i") and page.driver.title == "pyinterp"
