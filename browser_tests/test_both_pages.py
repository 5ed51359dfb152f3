"""What holds for every view of both pages."""

from urllib.parse import urlencode

import pytest
from examples import HOSTILE
from playwright.sync_api import expect

PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
PAPER = {"viewport": {"width": 700, "height": 1000}}  # A4, less its margins
PLAIN = {"audited": "swayed", "sampled": "faithful", "compared": "swayed3"}  # each with one of its questions
UNKIND = dict.fromkeys(("hostile", "hostile_sampled", "hostile_compared"), f"faithful{HOSTILE}")

# Follows each score's link, and gives the number that it showed and the mean of the questions that it led to.
FOLLOW = """async () => {
  const found = [];
  for (const link of document.querySelectorAll("#summary-view a[href*='score=']:not(dd a)")) {
    history.replaceState(null, "", link.getAttribute("href"));
    await show();
    found.push([link.getAttribute("href"), +link.textContent, +document.getElementById("mean").textContent]);
  }
  return found;
}"""
# The elements whose content is cut off, or lies beyond the page's right edge.
CUT_OFF = """width => [...document.querySelectorAll("body *:not(svg *, select, select *, input)")].filter(node =>
  node.checkVisibility()
  && (node.getBoundingClientRect().right > width + 1 || getComputedStyle(node).overflow !== "visible")
).map(node => node.outerHTML.slice(0, 100))"""
# The lowest contrast of any text against what lies behind it, as WCAG defines it.
CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
  const luminance = colours => {
    for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map(value => ((value / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = node => node ? [...behind(node.parentElement), getComputedStyle(node).backgroundColor] : [];
  const texts = [...document.querySelectorAll("body *:not(svg *)")].filter(node =>
    node.checkVisibility() && [...node.childNodes].some(child => child.data?.trim()));
  return Math.min(...texts.map(node => {
    const [text, paper] = [luminance([getComputedStyle(node).color]), luminance(behind(node))];
    return Math.max(text / paper, paper / text);
  }));
}"""


def views(page, question):
    """Goes to each in turn."""
    url = page.url.partition("#")[0]
    for address, view in (
        ("#summary", "summary"),
        ("#questions?search=melts", "list"),
        (f"#question?{urlencode({'id': question})}", "question"),
    ):
        page.goto(url + address)
        expect(page.locator(f"#{view}-view")).to_be_visible()
        yield view


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(node => node.open = true)")


@pytest.mark.parametrize(
    ("name", "least"), [("audited", 100), ("hostile_sampled", 30), ("compared", 40), ("hostile_compared", 30)]
)
def test_each_number_is_the_mean_of_the_questions_that_it_leads_to(visit, name, least):
    found = visit(name).evaluate(FOLLOW)
    assert len(found) > least
    assert [(link, shown, mean) for link, shown, mean in found if abs(shown - mean) > 0.00056] == []


@pytest.mark.parametrize("name", UNKIND)
def test_hostile_text_stays_text(visit, name):
    page = visit(name)
    for view in views(page, UNKIND[name]):
        expect(page.locator(f"#{view}-view")).to_contain_text("</script><!--<script><img src")
        expect(page.locator("img, [onerror], [onload], main script")).to_have_count(0)
    assert page.get_by_role("heading", level=2).text_content() == f"Which melts, faithful?{HOSTILE}"
    assert "<img src" in page.title()


@pytest.mark.parametrize("name", ["audited", "compared"])
def test_keyboard(visit, name):
    page = visit(name)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    title = page.locator("#list-view, #question-view").get_by_role("heading", level=2)  # the summary has several
    expect(title).to_be_focused()
    expect(title).to_have_text("Questions")
    page.keyboard.type("/melts")
    expect(page.locator("#count")).to_contain_text("(melts")
    links = page.locator("#list a")
    first, second = (links.nth(n).locator("bdi").first.text_content() for n in range(2))
    for _ in range(page.locator("#filters :is(input, select):visible").count()):
        page.keyboard.press("Tab")
    expect(links.first).to_have_css("outline-style", "solid")
    for key, question in (("Enter", first), ("j", second), ("k", first), ("j", second)):
        page.keyboard.press(key)
        expect(title).to_have_text(question)
    page.keyboard.press("Escape")
    expect(links.nth(1)).to_be_focused()


@pytest.mark.parametrize("name", PLAIN | UNKIND)
def test_all_fits_on_a_phone(visit, name):
    page = visit(name, **PHONE)
    for _ in views(page, (PLAIN | UNKIND)[name]):
        unfold(page)
        assert page.evaluate(CUT_OFF, PHONE["viewport"]["width"]) == []


@pytest.mark.parametrize("name", PLAIN)
@pytest.mark.parametrize(("scheme", "paper"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 24, 29)")])
def test_all_is_legible_in_both_themes(visit, name, scheme, paper):
    page = visit(name, color_scheme=scheme)
    expect(page.locator("body")).to_have_css("background-color", paper)
    for _ in views(page, PLAIN[name]):
        unfold(page)
        assert page.evaluate(CONTRAST) >= 4.5


@pytest.mark.parametrize("name", PLAIN)
def test_print_is_light_and_cuts_nothing_off(visit, name):
    page = visit(name, color_scheme="dark", **PAPER)
    for _ in views(page, PLAIN[name]):
        page.emulate_media(media="print")
        expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
        unfold(page)
        assert page.evaluate(CUT_OFF, PAPER["viewport"]["width"]) == []
    changed = page.locator(".moved").first
    expect(changed).to_have_css("background-color", "rgba(0, 0, 0, 0)")  # so it survives a printer that drops those
    expect(changed).to_have_css("border-top-style", "solid")


def test_printing_unfolds_all_and_then_folds_it_again(visit):
    page = visit("sampled", "#question?id=faithful")
    folded = page.locator("details:not([open])").count()
    page.evaluate(
        "addEventListener('beforeprint', () => window.folded = document.querySelectorAll('details:not([open])').length)"
    )
    assert page.pdf().startswith(b"%PDF")
    assert page.evaluate("folded") == 0 < folded
    expect(page.locator("details:not([open])")).to_have_count(folded)
