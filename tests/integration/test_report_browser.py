import shutil
import subprocess
from pathlib import Path

import pytest
import sacrebleu
from support.evaluation_files import corrupt_lines, random_lines, write_conllu, write_text

from interleave_plugin.cli.main import main

sync_api = pytest.importorskip("playwright.sync_api")

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="no chromium on the PATH")

MARKUP = "</script><script>document.title='run'</script><img src=x> <!-- =1+1 &amp; {{ 7*7 }}"
PLAIN = [*random_lines(56), "I don’t know"]
REFERENCE = ["he goes", "İzmir liegt am Meer", MARKUP, *PLAIN]
SYSTEMS = {
    "base": ["he go", "İzmir liegt Meer", MARKUP, *corrupt_lines(PLAIN, 0.3, seed=1)],
    MARKUP: ["he goes", "İzmir liegt am Ozean", MARKUP, *corrupt_lines(PLAIN, 0.3, seed=2)],
    "third": ["she went", *REFERENCE[1:]],
}


@pytest.fixture(scope="module")
def browser():
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")

    def write_document(name, lines):
        lines = [line.replace(" goes", " goes:go:VERB") for line in lines]
        return write_conllu(directory / f"{name}.conllu", lines)

    systems = [
        f"{name}={write_document(i, lines)}" for i, (name, lines) in enumerate(SYSTEMS.items())
    ]
    source = write_text(directory / "source", [f"Quelle {n}." for n in range(1, 61)])
    options = ["--source", source, "--title", MARKUP, "--tags", "third=none,pos"]
    limits = write_text(directory / "limits.json", ['{"length_limit": [7, 41]}'])
    options += ["--decoding-report", f"base={limits}", "--failed-job", MARKUP]
    path = directory / "report.html"
    arguments = ["--ref", write_document("ref", REFERENCE), *systems, *options, "-o", str(path)]
    assert main(["report", *arguments]) == 0
    return path


@pytest.fixture
def open_page(browser):
    """Opens a file, and afterwards checks that it raised no error and asked for nothing else."""
    page = browser.new_page(offline=True)
    page_errors = []
    page.on("pageerror", lambda error: page_errors.append(error))
    page.on("console", lambda message: page_errors.append(message.text))
    page.on("request", lambda r: r.is_navigation_request() or page_errors.append(r.url[:100]))

    def open_page(path):
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert page_errors == []


def get_sentence_numbers(page):
    return [int(text) for text in page.locator("article .number").all_text_contents()]


def test_search(open_page, report):
    page = open_page(report)
    page.fill("#search", "LIEGT  am")
    assert get_sentence_numbers(page) == [2]
    assert set(page.locator(".match").all_text_contents()) == {"liegt", "am"}
    assert page.inner_text("#status").startswith("1 of 60 sentences.")
    for query, expected in ("ozean", [2]), ("quelle 17.", [17]), ("7*7", [3]), ("she went", []):
        page.fill("#search", query)
        assert get_sentence_numbers(page) == expected
    page.select_option("#right", label="third")
    assert get_sentence_numbers(page) == [1]


def test_search_ignores_typography_and_finds_sentence_numbers(open_page, report):
    page = open_page(report)
    for query, expected in ("don't", [60]), ("DON’T", [60]), ("#42", [42]), ("#61", []):
        page.fill("#search", query)
        assert get_sentence_numbers(page) == expected
    page.fill("#search", "9")
    assert get_sentence_numbers(page) == [9, 19, 29, 39, 49, 59]
    page.fill("#search", "")
    page.select_option("#class", "limit")
    assert get_sentence_numbers(page) == [7, 41]


def test_show_more_focuses_the_first_new_sentence(open_page, report):
    page = open_page(report)
    page.press("#more", "Enter")
    focused = page.locator("article:focus .number")
    assert focused.text_content() == "26"
    sync_api.expect(focused).to_be_in_viewport()


def test_a_phone_shows_scores_and_keeps_row_labels(open_page, report):
    page = open_page(report)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    cells = page.locator("#scores tbody tr").first.locator("td")
    cells.first.scroll_into_view_if_needed()
    sync_api.expect(cells.nth(1)).to_be_in_viewport(ratio=0.99)
    label_box = cells.first.bounding_box()
    cells.last.scroll_into_view_if_needed()
    assert cells.first.bounding_box()["x"] == pytest.approx(label_box["x"], abs=1)


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="no pdftotext on the PATH")
def test_printing_keeps_collapsed_tables_and_last_columns(open_page, report):
    pdf = open_page(report).pdf(format="A4")
    result = subprocess.run(["pdftotext", "-raw", "-", "-"], input=pdf, capture_output=True)
    text = " ".join(result.stdout.decode().split())
    assert "Source tags Target tags" in text
    assert "POS System Inflection Typography Reordering Missing Extra Lexical All lexical" in text


def test_sorting_by_who_wins(open_page, report):
    page = open_page(report)
    left, right = (
        [sacrebleu.sentence_chrf(h, [r]).score for h, r in zip(SYSTEMS[name], REFERENCE)]
        for name in ("base", MARKUP)
    )
    gains = [a - b for a, b in zip(left, right)]
    keys = {
        "left": [-gain for gain in gains],
        "right": gains,
        "worst": [a + b for a, b in zip(left, right)],
    }
    for order, key in keys.items():
        page.select_option("#order", order)
        assert [key[n - 1] for n in get_sentence_numbers(page)] == pytest.approx(
            sorted(key)[:25], abs=1e-9
        )
    assert f"base wins {sum(gain > 0 for gain in gains)}," in page.inner_text("#status")


def test_every_sentence_can_be_reached(open_page, report):
    page = open_page(report)
    while page.is_visible("#more"):
        page.click("#more")
    assert get_sentence_numbers(page) == list(range(1, 61))
    outputs = page.locator(".output .text").all_text_contents()
    assert (outputs[::2], outputs[1::2]) == (SYSTEMS["base"], SYSTEMS[MARKUP])
    page.locator("article summary").first.click()
    sync_api.expect(page.locator("article details .output .text")).to_have_text("she went")


def test_errors_are_marked_without_colour_too(open_page, report):
    page = open_page(report)
    assert page.locator("article").nth(1).locator(".missing").all_text_contents() == ["am"]
    page.select_option("#class", label="inflection")
    assert get_sentence_numbers(page) == [1]
    assert page.locator("article .inflection").all_text_contents() == ["goes", "go"]
    shapes = page.locator(".legend [class]").evaluate_all(
        "nodes => nodes.map(node => getComputedStyle(node))"
        ".map(s => s.textDecorationLine + s.textDecorationStyle + s.borderStyle)"
    )
    assert len(set(shapes)) == 6


def test_markup_stays_text(open_page, report):
    page = open_page(report)
    assert page.title() == page.text_content("h1") == MARKUP
    assert page.locator("#scores table").first.locator("td.label").all_text_contents() == [*SYSTEMS]
    assert MARKUP in page.inner_text("#problems")
    assert page.locator("#left option").all_text_contents() == list(SYSTEMS)
    assert page.locator("script").count() == 2
    assert page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth > 0)") == [True] * 3


def test_a_chart_can_be_saved(open_page, report):
    page = open_page(report)
    with page.expect_download() as download:
        page.click("#scores a:text('PDF')")
    assert download.value.suggested_filename == "scores.pdf"
    assert Path(download.value.path()).read_bytes().startswith(b"%PDF")


def test_one_system_in_plain_text(open_page, tmp_path, caplog):
    files = [write_text(tmp_path / "ref", REFERENCE), write_text(tmp_path / "a", SYSTEMS["base"])]
    assert main(["report", "--ref", *files, "-o", str(tmp_path / "report.html")]) == 0
    assert "--lang adds them" in caplog.text
    page = open_page(tmp_path / "report.html")
    assert page.locator("article").first.locator(".text").all_text_contents() == [
        "he goes",
        "he go",
    ]
    assert not page.is_visible("#right")
