"""The report, in a real browser."""

import os
import resource
import shutil

import pytest

import partitioner
from partitioner import Device
from tests.hostile import HOSTILE, hostile_model
from tests.oracle import B, parse

NPU = Device("NPU", "ORT:CPU", exclude_ops=["Neg"])
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not installed")
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(
        resource.RLIMIT_AS, (limits[1], limits[1])
    )  # A browser reserves terabytes of addresses.
    with playwright.sync_playwright() as driver:
        resource.setrlimit(resource.RLIMIT_AS, limits)
        yield (opened := driver.chromium.launch(executable_path=path, args=QUIET))
        opened.close()


@pytest.fixture
def open_report(browser, tmp_path):
    page, trouble = browser.new_page(), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("request", lambda request: request.url.endswith("/report.html") or trouble.append(request.url))

    def show(plan, inputs=None):
        page.goto(plan.dump(tmp_path, inputs).as_uri())
        return page

    yield show
    page.close()
    assert not trouble


def chain(nodes, every):
    lines = " ".join(f"v{k + 1} = {'Neg' if k % every == every - 1 else 'Tanh'}(v{k})" for k in range(nodes))
    return partitioner.partition(parse(f"g (float[4] v0) => (float[4] v{nodes}) {{ {lines} }}"), [NPU, B])


def test_picture_click_search_keys_and_theme(open_report):
    page = open_report(chain(7, 3), {})
    details = page.locator("#details")
    assert page.locator(".box").count() == 5 and "OK: the error is" in page.inner_text("main")
    page.click("#s1")
    assert all(words in details.inner_text() for words in ("Subgraph 1 on B", "v2", "float32[4]", "It took"))
    page.focus("#s1")
    page.keyboard.press("ArrowRight")
    assert "cannot merge with subgraph 0" in details.inner_text()
    page.keyboard.press("/")
    page.keyboard.type("v6")
    assert "the profile excludes Neg" in details.inner_text()
    page.click("[data-blocker='0']")
    assert page.locator("#found li").count() == 2
    colour = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(colour)
    page.click("#theme")
    assert page.evaluate(colour) != light


def test_hostile_names_stay_text(open_report):
    page = open_report(partitioner.partition(hostile_model(), [NPU, B]))
    for at in range(len(HOSTILE)):
        page.click(f"#s{at}")
    page.fill("#search", "window.hacked")
    assert HOSTILE[1] in page.inner_text("#found") and HOSTILE[2] in page.inner_text("#found")
    assert page.evaluate("window.hacked") is None and page.locator("img").count() == 0


def test_20000_nodes_in_500_subgraphs(open_report, tmp_path):
    page = open_report(chain(20_000, 80))
    assert (tmp_path / "report.html").stat().st_size < 5e6 and page.locator(".box").count() == 500
    page.fill("#search", "v19920")
    assert "subgraph 497" in page.inner_text("#details")
    page.click("#s498")
    assert "79 nodes" in page.inner_text("#details")
