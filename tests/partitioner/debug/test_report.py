"""The report, in a real browser."""

import os
import resource
import shutil
from xml.etree import ElementTree

import pytest

import partitioner
from partitioner import Device, Rule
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


def chain(nodes, every, devices=(NPU, B)):
    lines = " ".join(f"v{k + 1} = {'Neg' if k % every == every - 1 else 'Tanh'}(v{k})" for k in range(nodes))
    model = parse(f"g (float[4] v0) => (float[4] v{nodes}) {{ {lines} }}")
    return partitioner.partition(model, devices, rewrite=False)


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
    page = open_report(partitioner.partition(hostile_model(), [NPU, B], rewrite=False))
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
    assert 50 <= page.locator(".column").count() <= 120


def test_the_chart_shows_all_of_a_long_plan_and_leads_to_any_part(open_report):
    page = open_report(chain(117, 3))
    lefts = [column.bounding_box()["x"] for column in page.locator(".column").all()]
    assert len(lefts) == 78 and lefts == sorted(lefts) and lefts[-1] < page.viewport_size["width"]
    page.click("[data-first='70']")
    assert "Subgraph 70 on NPU" in page.inner_text("#details")
    assert 0 < page.locator("#s70").bounding_box()["x"] < page.viewport_size["width"]
    page.wait_for_selector(".window:not([x='150'])", state="attached")
    frame = page.locator(".window").bounding_box()
    assert lefts[55] < frame["x"] < lefts[70] < frame["x"] + frame["width"]


@pytest.mark.parametrize(("nodes", "lanes"), [(2, 1), (7, 2), (117, 2)])
def test_a_device_without_a_subgraph_has_no_lane(nodes, lanes):
    drawn = ElementTree.fromstring(chain(nodes, 3, [NPU, B, Device("idle", "ORT:CPU")])._repr_svg_())
    assert len(drawn.findall(".//*[@class='lane']")) == lanes and "idle" not in "".join(drawn.itertext())


def test_a_rewritten_node_shows_its_rule_and_bound_and_the_name_stays_text(open_report):
    rule = Rule(HOSTILE[1], "Neg", "(x) => (y) { z = Sub(x, x) y = Sub(z, x) }", bound=1e-9)
    model = parse("g (float[4] x) => (float[4] y) { a = Tanh(x) y = Neg(a) }")
    page = open_report(partitioner.partition(model, [NPU, B], rules=[rule]))
    page.click("[data-rule='0']")
    told = page.inner_text("#details")
    assert all(words in told for words in ("at most 1e-09", "the profile excludes Neg", "2 nodes on NPU"))
    assert HOSTILE[1] in page.inner_text("main") and page.evaluate("window.hacked") is None
    assert page.locator(".column").count() == 0
