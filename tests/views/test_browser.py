"""The page and the report in Chromium. Any script error, dialog or request to elsewhere fails a test."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import imshard
from imshard.gallery import Gallery
from imshard.views.report import write_report

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
expect.set_options(timeout=30_000)

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
SEND_FILE = """([kind, bytes]) => {
    const data = new DataTransfer();
    data.items.add(new File([new Uint8Array(bytes)], "sent.jpg"));
    const event = kind === "paste" ? new ClipboardEvent(kind, {clipboardData: data}) : new DragEvent(kind, {dataTransfer: data});
    dispatchEvent(event);
}"""  # noqa: E501
FITS = "document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture(scope="module")
def site(serve, trained, tmp_path_factory):
    store = shutil.copytree(trained, tmp_path_factory.mktemp("site") / "store")
    with serve(store) as address:
        yield address, store


@pytest.fixture
def page(browser, site):
    page, problems = browser.new_page(base_url=site[0]), []
    own = (site[0], "file:", "data:", "blob:")
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: problems.append(dialog.message))
    page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    yield page
    page.close()
    assert not problems


def results(page):
    return page.locator("#results .tile")


def search_for(page, path):
    page.goto("/")
    page.set_input_files("#drop input", path)
    expect(page.locator("#found")).to_have_text("Most similar")


@pytest.mark.parametrize("kind", ["drop", "paste"])
def test_a_picture_dropped_or_pasted_on_any_tab_is_searched_for(page, album, kind):
    query = album.photos / "blue" / "4.jpg"
    page.goto("/#map")
    expect(page.locator(".mosaic")).to_be_visible()
    page.evaluate(SEND_FILE, [kind, list(query.read_bytes())])
    expect(results(page).first.locator("a")).to_have_attribute("title", str(query))


def test_the_keyboard_alone_searches_marks_and_refines(page):
    page.goto("/")
    chosen = results(page).nth(3).get_attribute("data-id")
    results(page).nth(3).locator("a").press("Enter")
    expect(page.locator("#found")).to_have_text("Most similar")
    expect(results(page).first).to_have_attribute("data-id", chosen)
    unwanted = results(page).nth(1).get_attribute("data-id")
    for key in [*["Tab"] * 6, "Space"]:
        page.keyboard.press(key)
    page.get_by_role("button", name="Refine with 1 mark").press("Enter")
    expect(page.locator("#found")).to_have_text("Refined by your marks")
    expect(page.locator(f'[data-id="{unwanted}"]')).to_have_count(0)
    page.go_back()
    expect(page.locator("#found")).to_have_text("44 images")


def test_a_region_is_chosen_by_dragging_or_by_keys(page, album):
    search_for(page, album.photos / "blue" / "4.jpg")
    box = page.locator("#stage").bounding_box()
    with page.expect_request(re.compile(r"region=(49|50)%2C2[12]%2C(99|100)%2C4[45]")):
        page.mouse.move(box["x"] + box["width"] / 4, box["y"] + box["height"] / 4)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] * 3 / 4, box["y"] + box["height"] * 3 / 4)
        page.mouse.up()
    expect(page.locator("#found")).to_contain_text(re.compile("this part", re.IGNORECASE))
    page.locator("#stage").press("Escape")
    expect(page.locator("#found")).to_have_text("Most similar")
    with page.expect_request(re.compile("region=60%2C22%2C110%2C45")):
        for key in ("ArrowRight", "Shift+ArrowRight", "Enter"):
            page.keyboard.press(key)


def test_filters_narrow_the_results_down_to_an_empty_state(page, album):
    search_for(page, album.photos / "blue" / "4.jpg")
    page.select_option("[name=label]", "green")
    expect(results(page).locator(".title")).to_have_text(["green"] * 9)
    page.fill("[name=min_side]", "170")
    page.keyboard.press("Enter")
    expect(page.locator("#results")).to_have_text("No image passes these filters.")
    page.get_by_text("Clear filters").click()
    expect(results(page)).to_have_count(album.count)


def test_a_cluster_and_a_cell_of_the_map_open_to_their_images(page, site):
    page.goto("/#clusters")
    page.locator("#clusters h3 a").first.click()
    expect(results(page)).to_have_count(imshard.open(site[1]).clusters()["size"][0].as_py())
    page.get_by_role("link", name="Map").click()
    cell = page.locator(".mosaic a").first
    count = int(cell.get_attribute("title").split()[0])
    cell.click()
    expect(page.locator("#found")).to_contain_text("in this cell")
    expect(results(page)).to_have_count(count)


def test_a_review_of_duplicates_is_saved_in_the_store(page, site, markup):
    page.goto("/#duplicates")
    expect(page.locator(".group")).to_contain_text(markup)
    page.get_by_role("button", name="Not a duplicate").click()
    expect(page.locator("#duplicates")).to_contain_text("No image has a duplicate")
    assert not len(imshard.open(site[1]).duplicates())


def test_a_label_is_saved_in_the_store_and_stays_text(page, site):
    label = '"><script>alert(2)</script>'
    page.goto("/#label")
    field = page.locator("#labelling input").last
    image = int(field.get_attribute("name"))
    field.fill(label)
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_have_text("Saved 1 label.")
    expect(page.locator(f'[name="{image}"]')).to_have_count(0)
    assert Gallery(site[1]).details([image])["label"].to_pylist() == [label]
    page.get_by_role("link", name="Search").click()
    page.select_option("[name=label]", label)
    expect(results(page).locator(".title")).to_have_text([label])


def test_waiting_and_failing_are_shown_and_a_retry_recovers(page, album):
    held = []
    page.route("**/api/images?*", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/images?*"):
        page.goto("/")
    expect(page.locator(".waiting")).to_be_visible()
    held[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.get_by_role("button", name="Try again").click()
    expect(results(page)).to_have_count(album.count)
    page.set_input_files("#drop input", album.photos / "page.jpg")
    expect(page.get_by_role("alert")).to_contain_text("not a picture")


def test_every_tab_fits_a_phone_and_follows_dark_mode(page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    tabs = {"search": "results .tile", "map": "mosaic", "label": "suggestions", "overview": "classifier"}
    for tab in ("search", "map", "clusters", "outliers", "duplicates", "label", "overview"):
        page.goto(f"/#{tab}")
        expect(page.locator(f"#{tabs.get(tab, tab)}").first).to_be_visible()
        assert page.evaluate(FITS), tab
    shades = re.findall(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert max(map(int, shades)) < 40


def test_the_report_draws_itself_from_one_file(page, trained, tmp_path, markup):
    write_report(Gallery(trained), tmp_path / "report.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((tmp_path / "report.html").as_uri())
    widths = page.evaluate("[...document.images].map((image) => image.naturalWidth)")
    assert len(widths) > 40 and all(widths)
    expect(page.locator("#duplicates")).to_contain_text(markup)
    expect(page.locator("#classifier")).to_contain_text(markup)
    assert page.locator("script").count() == 0 and page.evaluate(FITS)
