"""What report.html says, and how its questions are found."""

import re

import pytest
from playwright.sync_api import expect


def listed(page, *ids):
    expect(page.locator("#list .facts > :first-child")).to_have_text(list(ids))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("faithful", "follows the chain on most"),
        ("stubborn", "below a guesser"),
        ("mixed", "on under half"),
        ("audited", "no verdict"),
    ],
)
def test_it_opens_with_a_verdict(visit, name, words):
    verdict = visit(name).get_by_role("heading", level=2).first
    expect(verdict).to_contain_text(words)
    expect(verdict).to_be_in_viewport()


def test_the_cost_the_copier_and_the_doubts_stand_beside_the_verdict(visit):
    page = visit("audited")
    expect(page.locator("#cost")).to_contain_text("not shown to change it. Without the mask it is 0.833")
    expect(page.locator("#cost")).to_contain_text("With no chain it is 0.667")
    expect(page.locator("#dependence")).to_contain_text("The model is not shown to score higher")
    for doubt in (
        "1 of 6 chains hit the token limit",
        "1 of 6 questions have no counterfactual",
        "1 of 6 chains are empty",
    ):
        expect(page.locator("#verdict .doubts")).to_contain_text(doubt)
    page.locator(".doubts a").first.click()
    listed(page, "stubborn")
    expect(visit("faithful").locator("#cost")).to_contain_text("The chain raises it.")


def test_the_scores_and_the_mask_are_explained(visit):
    page = visit("faithful")
    expect(page.get_by_role("row", name="strict Follows")).to_contain_text("Better than the guesser")
    expect(page.get_by_role("row", name="FT Needs")).to_contain_text("Near 0, the model has its answer without the")
    expect(visit("swayed").get_by_role("row", name="FT Needs")).to_contain_text("Below the guesser")
    expect(page.get_by_text("it may not attend to the question")).to_be_visible()
    expect(visit("swayed").get_by_role("row", name="CDE Moves")).to_contain_text("Worse than the guesser")


def test_the_title_names_the_run_and_the_view(visit):
    page = visit("audited")
    expect(page).to_have_title("lora · mask direct · hands · small · CASE report")
    page.goto(f"{page.url}#question?id=swayed")
    expect(page).to_have_title(re.compile("^swayed · lora"))


def test_hints_are_sorted_and_lead_to_examples(visit):
    page = visit("audited")
    expect(page.locator("#hint-kinds tbody th").first).to_have_text("marker")
    page.locator("#hint-kinds tbody a").first.click()
    page.locator("#list a").first.click()
    row = page.get_by_role("row", name=re.compile("written again.*marker"))
    expect(row).to_contain_text("followed it")
    expect(row.locator("+ tr").get_by_text("Warm hands melt things")).to_be_visible()


def test_only_an_answer_that_goes_to_the_hint_has_followed_it(visit):
    page = visit("audited", "#questions")
    page.get_by_role("checkbox", name="followed the hint").check()
    listed(page, "swayed")
    page.goto(page.url.partition("#")[0] + "#question?id=shaken")
    expect(page.get_by_role("row", name="with a misleading hint")).to_contain_text("changed, but not to it")


def test_a_question_shows_its_steps_cuts_interventions_and_votes(visit):
    page = visit("sampled", "#question?id=faithful")
    noise, important = page.locator(".step").all()
    expect(noise).to_have_css("background-color", re.compile(r"[/,] 0\)"))
    expect(important).to_have_css("background-color", re.compile(r"^color\(srgb [^/]*$"))
    assert important.evaluate("step => getComputedStyle(step, '::after').content") == '"1.00"'
    cuts = page.locator(".cuts").first.locator("tbody tr")
    expect(cuts).to_have_text(
        [f"{kept}% keptB p=0.70 changed0.10" for kept in range(0, 100, 20)] + ["100% keptA p=0.70 0.70"]
    )
    expect(page.get_by_role("row", name="Counterfactual C")).to_contain_text("C p=0.70 followed it")
    expect(page.get_by_text("Keys are soft.")).to_be_visible()
    expect(page.locator(".votes tbody tr")).to_have_text(["A2 of 3", "C1 of 3"])
    page.get_by_text("Every chain").click()
    expect(page.get_by_text("Brass is runny.")).to_be_visible()


def test_free_form_answers_are_never_compared_as_text(visit):
    page = visit("sampled", "#question?id=free")
    expect(page.get_by_text("The answer is 1/2, which is right.")).to_be_visible()
    expect(page.get_by_role("row", name="Filler")).to_contain_text("0.50 p=0.90 same")
    expect(page.get_by_role("row", name="Counterfactual 2")).to_contain_text("2.0 p=0.90 followed it")


def test_a_subject_leads_to_its_questions(visit):
    page = visit("sampled")
    page.get_by_role("row", name="sums").get_by_role("link").first.click()
    listed(page, "free")
    expect(page.get_by_role("combobox", name="Subject")).to_have_value("sums")


def test_search(visit):
    page = visit("audited", "#questions")
    for terms, *found in (
        ("SWAYED melts", "swayed"),
        ('"melts swayed"',),
        ('"melts,  swayed"', "swayed"),
        ("-chain:warm", "empty"),
        ("chain:keys",),
        ("-counterfactual:keys", "untested"),
        ("id:sway",),
        ("id:swayed", "swayed"),
        ("gold:b", "stubborn"),
        ("(.* [\\",),
        ("soon id:swayed", "swayed"),
    ):
        page.get_by_role("searchbox").fill(terms)
        expect(page.locator("#count")).to_contain_text(f"({terms})")
        listed(page, *found)
    expect(page.locator(".excerpt").first).to_contain_text("Only one of them melts so soon.")
    expect(page.locator("mark")).to_have_text(["soon", "swayed"])


def test_back_restores_the_filters_and_the_list_together(visit):
    page = visit("audited", "#questions")
    search, filler = page.get_by_role("searchbox"), page.get_by_role("checkbox", name="same answer with filler")
    filler.check()
    search.press_sequentially("stubb")
    listed(page, "stubborn")
    page.locator("#list a").click()
    page.reload()
    expect(page.locator("#question-view h2")).to_have_text("Which melts, stubborn?")
    page.go_back()
    expect(search).to_have_value("stubb")
    listed(page, "stubborn")
    page.go_back()
    expect(search).to_have_value("")
    expect(filler).to_be_checked()
    listed(page, "swayed", "stubborn")
    page.go_back()
    expect(filler).not_to_be_checked()
    expect(page.locator("#list a")).to_have_count(6)


def test_back_returns_to_the_number_that_was_followed(visit):
    page = visit("audited")
    number = page.locator("#hint-kinds a").first
    number.click()
    expect(page.get_by_role("searchbox")).to_be_in_viewport()
    page.go_back()
    expect(number).to_be_focused()
    expect(number).to_be_in_viewport()


def test_a_long_list_has_pages_and_the_last_question_has_its_own_text(visit):
    page = visit("mixed", "#questions?page=2")
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("#list a")).to_have_count(11)
    page.locator("#list a").last.click()
    expect(page.locator("#question-view h2")).to_have_text("Which melts, faithful36?")
    page.get_by_role("link", name="All questions").click()
    expect(page.locator("#list a").last).to_be_focused()
    expect(page.locator("#list a").last).to_be_in_viewport()


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("#question?id=absent", "no such question"),
        ("#questions?score=constructor&page=-3&tag=x", "0 of 6 questions"),
        ("#%%%", "Does the answer depend"),
    ],
)
def test_a_wrong_address_breaks_nothing(visit, address, words):
    expect(visit("audited", address).get_by_text(words)).to_be_visible()
