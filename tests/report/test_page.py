"""The page, in a real browser."""

import copy
import json

import pytest
from support.browser import CHROMIUM, Browser
from support.explained import DESIGNS, LAYER_ARGUMENTS, ones, pipeline_step, sorted_layer

import plait
from plait.report.page import page

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")

MARKUP = "</script></title><img src=x onerror=alert(1)><!-- $script &amp;"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page. Afterwards, it must have caused no error and asked for nothing else."""
    path = tmp_path / "page.html"

    def show(html, **options):
        path.write_text(html, encoding="utf-8")
        browser.open(path, **options)
        return browser

    yield show
    assert browser.reported("Runtime.exceptionThrown") == browser.reported("Log.entryAdded") == []
    requests = browser.reported("Network.requestWillBeSent")
    assert {request["request"]["url"] for request in requests} == {path.as_uri()}


@pytest.fixture(scope="module")
def explanation():
    return plait.explain(sorted_layer, *LAYER_ARGUMENTS, time=True)


def visit_every_tab(tab):
    """All that the tabs show."""
    shown = []
    for name in tab.texts("nav button"):
        tab.click("nav button", name)
        shown += tab.texts("main")
    return " ".join(shown)


def test_a_value_shows_its_tiles_and_its_chain_whose_links_work(show, explanation):
    tab = show(explanation.html())
    tab.click(".rows .row", "%down")
    assert tab.texts(".tensor .block") == ["0 4", "1 5", "2 6", "3 7"]
    assert tab.texts(".mesh .block") == list("01234567")
    assert 'plait.shard(up, MESH, None, "model")' in tab.texts(".annotation")[0]
    tab.click(".annotation button")
    assert "sharding_constraint" in tab.texts(".row.chosen")[0]


def test_the_other_tabs_show_their_parts(show, explanation):
    tab = show(explanation.html())
    shown = visit_every_tab(tab)
    for words in ("all_reduce", "gathers the whole", "bandwidth limit", "without fusion"):
        assert words in shown
    tab.click(".rows .row", "partition")
    tab.type(".listing input", "all_gather")
    assert len(tab.texts(".listing .rows .row")) == 1


def test_a_timeline_has_a_block_for_each_fragment(show):
    explanation = plait.explain(*pipeline_step())
    tab, lanes = show(explanation.html()), explanation.data["pipeline"]["lanes"]
    assert len(tab.texts(".lanes .block")) == sum(len(lane["spans"]) for lane in lanes)
    tab.click(".lanes .block", "B2")
    assert "microbatch 2" in tab.texts("dd")[0]
    tab.click("dd button", "Kernels")
    assert 0 < len(tab.texts(".rows .row")) < len(explanation.data["kernels"])
    assert "transfer" in visit_every_tab(tab)


def test_a_design_has_a_lane_for_each_stage(show):
    tab = show(plait.explain(plait.load(DESIGNS / "alu.ir"), stages=3).html())
    assert tab.texts(".lanes b") == ["stage 0", "stage 1", "stage 2"]
    assert "refused" in visit_every_tab(tab)


def test_twenty_thousand_values_need_few_elements(show, explanation):
    report = copy.deepcopy(explanation.data)
    first, model = len(report["values"]), report["values"][0]
    for n in range(first, 20_000):
        causes = [model["causes"][0] | {"source": n - 1 if n > first else 0, "source_cause": 0}]
        report["values"].append(model | {"name": f"%v{n}", "causes": causes})
    tab = show(page(report))
    tab.run("document.querySelector('.scroller').scrollTop = 1e9")
    tab.click(".rows .row", "%v19999")
    assert "is annotated" in tab.texts(".steps li")[-1]
    assert tab.run("document.querySelectorAll('*').length") < 3000
    tab.type("input", "V1234 argument")
    assert tab.texts(".search span") == ["11 of 20000"]


def test_the_users_names_stay_text(show):
    mesh = plait.Mesh({MARKUP: 2})
    report = plait.explain(lambda x: plait.shard(x, mesh, MARKUP).sum(), *ones((4,))).data
    report["title"] = report["places"][0]["text"] = MARKUP
    tab = show(page(report))
    assert tab.run("document.title").startswith(MARKUP)
    assert MARKUP in visit_every_tab(tab)
    assert tab.texts("img") == []


def test_it_follows_the_colour_scheme(show, explanation):
    colours = "[getComputedStyle(document.body)].flatMap((s) => [s.color, s.backgroundColor])"
    for scheme, is_dark in ("light", False), ("dark", True):
        found = show(explanation.html(), scheme=scheme).run(colours)
        ink, paper = (sum(json.loads(f"[{colour[4:-1]}]")) / 3 for colour in found)
        assert (paper < 64 and ink > 192) if is_dark else (paper > 192 and ink < 64)


def test_a_notebook_gets_the_page_in_a_frame(show, explanation):
    # Without its sandbox, so that the test can look inside.
    tab = show(explanation._repr_html_().replace('sandbox="allow-scripts"', "", 1))
    assert tab.run("frames[0].document.querySelector('.row.chosen') !== null")
