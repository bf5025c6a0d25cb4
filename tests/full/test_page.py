"""The nightly page, in a real browser and with no network."""

import shutil
import subprocess
import sys

import pytest

playwright = pytest.importorskip("playwright.sync_api")

HOSTILE = '<img src=x onerror="window.hacked=1"><!--<script>"\''
CHART = "Chart.getChart('trend')"


@pytest.fixture(scope="module")
def site(root, tmp_path_factory):
    folder, program = tmp_path_factory.mktemp("page") / "demo", root / "build/bin/ulpgate"
    subprocess.run([sys.executable, root / "examples/make_nights.py", program, folder], check=True)
    for day, ms in [(28, 100), (29, 300)]:
        (folder / "odd.log").write_text(
            "".join(f"step {s} loss 2 time {ms} ms\n" for s in range(9))
        )
        names = [
            f"--{flag}=</script>{HOSTILE}{day * (flag == 'commit') or ''}"
            for flag in ("name", "machine", "commit", "run")
        ]
        facts = [f"--date=2026-06-{day}", "--url=javascript:window.hacked=1", "--db=nights.db"]
        subprocess.run(
            [program, "history", "add", "odd.log", *names, *facts], cwd=folder, check=True
        )
    subprocess.run([program, "dashboard", "--db=nights.db", "--out=site"], cwd=folder, check=True)
    return (folder / "site/index.html").as_uri()


@pytest.fixture
def visit(site):
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    trouble = []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))

        def open_page(**options):
            page = browser.new_context(offline=True, **options).new_page()
            page.on("pageerror", trouble.append)
            page.on("console", trouble.append)
            page.on("request", lambda request: request.url == site or trouble.append(request.url))
            page.goto(site)
            return page

        yield open_page
    assert trouble == []


def test_it_filters_hovers_and_zooms(visit):
    page = visit()
    page.select_option("#job", "llama-1b")
    page.select_option("#metric", "time")
    assert page.locator("#listed tbody tr").count() == 1
    page.locator("#trend").scroll_into_view_if_needed()
    box = page.locator("#trend").bounding_box()

    def point_at(night):
        x, y = page.evaluate(f"(p => [p.x, p.y])({CHART}.getDatasetMeta(0).data[{night}])")
        page.mouse.move(box["x"] + x, box["y"] + y)

    point_at(38)
    # The commit is SHA-1 of the byte 38, as the example makes it.
    playwright.expect(page.locator("#readout")).to_contain_text("2026-06-08 · 7c4d33785d")
    assert 225 < float(page.inner_text("#readout").split()[-2]) < 237
    page.mouse.down()
    point_at(48)
    page.mouse.up()
    assert page.evaluate(f"[{CHART}.scales.x.min, {CHART}.scales.x.max]") == [38, 48]
    page.click("#zoom-all")
    assert page.inner_text("#range") == "2026-05-01 to 2026-06-29"


def test_the_keyboard_does_the_same(visit):
    page = visit(color_scheme="dark")
    page.fill("#search", "llama-8b time")
    page.focus("#trend")
    for key in ["ArrowLeft", "ArrowLeft", "+"]:
        page.keyboard.press(key)
    assert page.inner_text("#readout").startswith("2026-06-27")
    assert page.inner_text("#range").startswith("2026-05-30")


def test_it_compares_two_nights_and_their_curves(visit):
    page = visit()
    page.locator(".alert", has_text="moe-small · final loss").get_by_text("chart").click()
    assert page.inner_text("#differences thead").split()[2:4] == ["2026-06-25", "2026-06-26"]
    assert 6 < float(page.inner_text("#differences tbody").split()[-1].rstrip("%")) < 7
    page.check("#curve-gap")
    gaps = page.evaluate("Chart.getChart('losses').data.datasets.map(each => each.data.at(-1).y)")
    assert len(gaps) > 2
    assert gaps[:2] == pytest.approx([0, 0.2], abs=0.02)
    page.select_option("#from", "56")
    assert page.inner_text("#differences thead").startswith("0 differ")


def test_names_stay_text_and_a_command_is_copied(visit):
    page = visit(permissions=["clipboard-read", "clipboard-write"])
    alert = page.locator(".alert", has_text=HOSTILE)
    alert.get_by_text("chart").click()
    assert HOSTILE in page.inner_text("#listed")
    alert.locator("summary").click()
    alert.get_by_role("button").last.click()
    playwright.expect(alert.get_by_role("button").last).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()").startswith("ulpgate history ack ")
    assert page.evaluate("window.hacked") is None
    assert page.locator("img, [href^=javascript]").count() == 0


@pytest.mark.parametrize("has_scripts", [True, False])
def test_a_phone_shows_the_worst_first(visit, has_scripts):
    page = visit(viewport={"width": 390, "height": 800}, java_script_enabled=has_scripts)
    assert page.locator("#news h3").first.inner_text().startswith("Fails rms_norm_fused bf16 sm_90")
    assert page.locator("tr:has(td.fail) th").all_inner_texts() == ["rms_norm_fused", "bf16"]
    assert page.evaluate("document.documentElement.scrollWidth") == 390
