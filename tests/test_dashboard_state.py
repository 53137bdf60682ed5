"""In real Chromium, the pages show the current state and keep their place."""

import json
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from projects import ROOT, Project
from sites import MARKUP, downloaded, expect, part, record, served, watched_page

from tunewatch.analysis.conclusions import conclude
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Numerics, Verdict
from tunewatch.core.metric import INTERPRETED, Measurement
from tunewatch.history import History, Journal
from tunewatch.report.page import html_page
from tunewatch.report.verdicts import findings_blocks
from tunewatch.tracking.findings import Findings, SideFacts

pytestmark = pytest.mark.outer
GOOD, BAD = {"size": 10_240}, {"size": 30_720}
PHONE = {"width": 390, "height": 800}


@pytest.fixture
def show(browser, project):
    """Publish, and open a view of the site."""
    site = (project.folder / "html").as_uri()
    with watched_page(browser, site) as page:

        def show(view="", afresh=False):
            # A page that stayed open would ask for data files that publishing removes.
            page.goto("about:blank")
            if afresh:
                shutil.rmtree(project.folder / "html")
            project.tunewatch("publish", "--no-asv")
            page.goto(f"{site}/index.html#/{view}")
            page.locator("h1").wait_for()
            return page

        yield show


@pytest.fixture
def ask(world, project):
    world.install("fastlib", "1.0", **GOOD)
    return lambda words, code=0: project.tunewatch(*words.split(), code=code).stdout


@pytest.fixture
def history(project):
    return History(project.folder / "history")


@pytest.fixture(scope="module")
def example_site(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("example"))
    project.tunewatch("publish", "--history", ROOT / "docs/example-history")
    return (project.folder / "html").as_uri()


@pytest.fixture
def example(browser, example_site):
    with watched_page(browser, example_site) as page:
        page.goto(f"{example_site}/index.html")
        yield page


def answer(page, package):
    return part(page, "May I upgrade?").get_by_role("row").filter(has_text=package)


def by(provider, night=0, **more):
    return record(night, params={"provider": provider}, **more)


def test_the_heads_run_or_its_failure_is_the_latest(show, history):
    for each in (
        by("fast"),
        by("torch", time=2),
        by("fast", 1, time=9, commit=0, pins={"fastlib": "==0.9"}),
    ):
        history.add(each)
    expect(show().locator("article tbody tr")).to_contain_text(["time 1.00 s", "time 2.00 s"])
    expect(show("providers").get_by_role("row").last).to_contain_text("1.00 s2.00")
    history.add(by("fast", 2, fault="it is gone"))
    expect(show().locator("article tbody tr").first).to_contain_text("it is gone⊘ incompatible")
    expect(show("providers").get_by_role("row").last).to_have_text(
        "fastcommit 00000002⊘ incompatible it is gone"
    )


def test_the_noisy_mark_follows_a_figure_everywhere(show, history, project):
    for pins in ({}, {"fastlib": "==1.1"}):
        busy = by("fast", time=900, pins=pins)
        busy.outcome.metrics["time"] = Measurement(900, "s", noisy=True)
        history.add(busy)
    history.add(by("torch"))
    for view in ("", "releases?metric=time", "providers"):
        expect((page := show(view)).locator("table").last).to_contain_text("~900 s")
        expect(page.locator("main")).to_contain_text("~ marks a figure")
        assert {"time", "true"} & {row["noisy"] for row in downloaded(page)}
    expect(page.get_by_role("row").last).to_contain_text("~0.0011")
    assert "~0.0011x" in project.tunewatch("report").stdout
    page.get_by_role("link", name="fast", exact=True).click()
    expect(part(page, "Points")).to_contain_text("~900 s")
    assert downloaded(page)[0]["noisy"] == "time"


def test_an_accepted_hold_is_gone(show, ask, world, index):
    world.release("fastlib", "1.1", **BAD)
    ask("nightly", code=1)
    expect(answer(show(), "fastlib").locator(".badge")).to_have_text("■ hold")
    ask("accept fastlib==1.1")
    shutil.rmtree(index.installed)
    world.install("fastlib", "1.1", **BAD)
    ask("nightly -b Uses")
    expect(answer(show(), "fastlib").locator(".badge")).to_have_text("✓ up to date")


def test_newer_evidence_leads_and_is_listed_once(show, ask, world, project):
    world.configure(site_url="https://example.invalid/perf/")
    world.release("fastlib", "1.1", **GOOD)
    ask("nightly")
    expect(answer(show(), "fastlib").locator(".badge")).to_have_text("▲ upgrade")
    world.traits["fastlib", "1.1"] = BAD
    later = json.loads(ask("compare installed fastlib==1.1 --json", code=1))["started"]
    expect(answer(page := show(), "fastlib").locator(".badge")).to_have_text("■ hold")
    found = part(page, "Confirmed regressions").locator("time").get_attribute("datetime")
    assert found[:23] == later[:23]
    feed = ElementTree.parse(project.folder / "html/data/feed.xml")
    links = [link.get("href") for link in feed.iterfind(".//{*}link")]
    assert len(links) == 3 and all(e.startswith("https://example.invalid/perf/") for e in links)


def test_the_feeds_links_open_without_a_site_url(example, example_site):
    feed = ElementTree.parse(example_site.removeprefix("file://") + "/data/feed.xml")
    entry = feed.find("{*}entry")
    example.goto(entry.find("{*}link").get("href"))
    expect(example.locator("h1")).to_contain_text(entry.findtext("{*}title").partition(":")[0])


def test_a_refuted_step_is_no_change(show, ask, world):
    world.extra_size = lambda _: 2**20
    ask("run HEAD")
    world.commit()
    world.extra_size = lambda _: 0
    ask("run HEAD")
    (page := show()).locator("article td a").click()
    expect(part(page, "Points").locator(".delta")).to_contain_text("99%")
    ask("compare commit=HEAD~1 commit=HEAD")
    (page := show()).locator("article td a").click()
    expect(part(page, "Points").get_by_role("row")).to_have_count(5)
    assert page.locator(".delta").count() == 0


def test_a_points_link_outlasts_a_merge(show, history):
    for night in (5, 6):
        history.add(record(night))
    (page := show()).locator("article td a").click()
    page.get_by_role("link", name="00000005").click()
    view = page.url.partition("#/")[2]
    for night in range(3):
        history.add(record(night))
    expect(show(view, afresh=True).locator(".point dl")).to_contain_text("00000005")


def test_the_example_names_its_fix_and_its_open_regressions(example):
    expect(answer(example, "peft")).to_contain_text("hold at 0.21.0, because with 0.22.0 time")
    expect(answer(example, "liger-kernel").locator(".badge")).to_have_text("✕ wrong")
    expect(answer(example, "triton")).to_contain_text(re.compile('not tracked.*torch.*"track"'))
    example.get_by_label("Machine").select_option(index=3)
    expect(answer(example, "peft")).to_contain_text("since 0.21.0, peak_memory")
    rows = part(example, "Confirmed regressions").get_by_role("row").filter(has_text="2.53x")
    expect(rows).to_contain_text([re.compile("0.6.1 → 0.6.2.*Found in liger-kernel 0.6.0")])
    expect(rows).to_have_count(1)
    example.get_by_role("link", name="liger-kernel 0.6.0").click()
    expect(example.locator("main > p").first).to_contain_text(
        "time 2.53x, peak_memory 3.71x Fixed in 0.8.3"
    )
    links = part(example, "What moved").get_by_role("link")
    assert [each.get_attribute("href") for each in links.all()] == [
        "https://github.com/linkedin/Liger-Kernel/compare/v0.6.0...v0.8.0",
        "https://github.com/linkedin/Liger-Kernel/releases",
        "https://github.com/huggingface/peft/compare/v0.18.0...v0.19.1",
        "https://github.com/huggingface/peft/releases",
    ]
    example.get_by_role("link", name="Fixed in 0.8.3").click()
    expect(example.locator("h1")).to_have_text("liger-kernel 0.8.2 → 0.8.3 improved")


def test_upstream_links_follow_each_repositorys_own_names(show, history):
    one, commit = record(0), "c" * 40
    row = Change(one.case, "flops", Verdict.REGRESSED, "FLOP", 1, 2, 2, [2, 2])
    stacks = [
        {"bitsandbytes": "0.49.2", "torch": "2.5.1+cu124"},
        {"bitsandbytes": "0.50.0", "torch": "2.6.0+cu124"},
    ]
    sides = (SideFacts("installed", one.source, versions) for versions in stacks)
    causes = [
        row.to_json()
        | {"package": "torch", "first_bad": "2.6.0", "commit": commit, "command": "a"}
        | more
        for more in (
            {},
            {"repository": "https://a.invalid/b.git", "metric": "launches"},
            {"repository": "javascript:alert(1)", "package": "x"},
        )
    ]
    entry = Findings(one.started, one.machine, *sides, [row]).to_json()
    Journal(history, "causes").add(entry | {"causes": causes})
    (page := show()).get_by_role("link", name="bitsandbytes 0.49.2").click()
    expect(page.locator(".cause")).to_have_count(3)
    links = page.locator("main a:not([href^='#'], [href$=releases])")
    assert [each.get_attribute("href") for each in links.all()] == [
        "https://github.com/bitsandbytes-foundation/bitsandbytes/compare/0.49.2...0.50.0",
        "https://github.com/pytorch/pytorch/compare/v2.5.1...v2.6.0",
        f"https://github.com/pytorch/pytorch/commit/{commit}",
        f"https://a.invalid/b/commit/{commit}",
    ]


def test_providers_on_the_examples_gpu_records(example):
    example.get_by_role("navigation").get_by_role("link", name="Providers").click()
    timed, counted = ["kernels.RMSNorm", "kernels.SwiGLU"], ["fused.Kernels", "models.Popular"]
    expect(example.locator("h2")).to_have_text([*timed, *counted])
    expect(example.get_by_role("row", name="liger").first).to_contain_text("80.0 µs11.24")
    example.get_by_label("Benchmark").select_option("kernels.FusedLinearCrossEntropy")
    expect(example.locator("h1")).to_contain_text("FusedLinearCrossEntropy")
    rows = downloaded(example)
    stored = {
        each.case.params["head"]: each
        for each in History(ROOT / "docs/example-history").records()
        if "head" in each.case.params and each.outcome.versions["liger-kernel"] == "0.8.7"
    }
    frozen, trainable = (stored[head].outcome.metrics for head in ("frozen", "trainable"))
    seconds = trainable["device_time"].value
    assert float(rows[1]["speed_up"]) == pytest.approx(frozen["device_time"].value / seconds)
    assert float(rows[1]["tokens_per_second"]) == pytest.approx(4096 / seconds)
    assert float(rows[1]["share_of_peak"]) == pytest.approx(
        trainable["flops"].value / seconds / 780.1e12
    )
    example.get_by_label("Benchmark").select_option("kernels.SwiGLU")
    expect(example.get_by_role("row").last).to_contain_text("liger4.54 ms1.04")


def test_a_liger_case_on_a_cpu_says_why_it_has_no_time(show, history):
    liger = by("liger")
    del liger.outcome.metrics["time"]
    liger.outcome.absent["time"] = INTERPRETED
    history.add(liger)
    history.add(by("torch"))
    for view in ("", "?metric=time", "providers"):
        expect((page := show(view)).locator("main")).to_contain_text(INTERPRETED)
        assert INTERPRETED in {row["no_time"] for row in downloaded(page)}
    page.get_by_role("link", name="liger", exact=True).click()
    expect(page.locator("main")).to_contain_text(INTERPRETED)


def test_keys_in_a_select_keep_its_focus_and_are_one_step_back(example):
    example.get_by_role("navigation").get_by_role("link", name="Releases").click()
    expect(example.locator("h1")).to_contain_text("Releases")
    select, start = example.get_by_label("Metric").element_handle(), example.url
    select.focus()
    for _ in range(3):
        example.keyboard.press("ArrowDown")
        expect(example.locator(".note").first).to_contain_text(f"{select.input_value()} on")
    assert select.evaluate("select => select === document.activeElement") and example.url != start
    example.go_back()
    assert example.url == start
    expect(example.get_by_label("Metric")).to_have_value("device_time")


def test_a_phone_shows_the_figures(example):
    example.set_viewport_size(PHONE)
    example.get_by_role("link", name="liger-kernel 0.6.0").click()
    expect(example.locator(".cause")).to_contain_text("aten::mm")
    right = "cells => Math.max(...cells.map((cell) => cell.getBoundingClientRect().right))"
    assert example.locator("td").evaluate_all(right) <= PHONE["width"]
    for view in ("#/", "#/providers"):
        example.goto(example.url.partition("#")[0] + view)
        expect(example.locator(".cause")).to_have_count(0)
        assert example.locator("td").evaluate_all(right) <= PHONE["width"]


def test_a_sweep_is_in_order_and_its_zoom_is_in_the_address(example):
    example.get_by_role("link", name="head=trainable").click()
    releases = part(example, "Points").locator("td:first-child")
    expect(releases).to_have_count(16)
    assert releases.all_inner_texts()[:3] == ["0.5.10", "0.6.0", "0.6.1"]
    box = example.locator(".u-over").bounding_box()
    example.mouse.move(box["x"] + 0.13 * box["width"], box["y"] + 50)
    example.mouse.down()
    example.mouse.move(box["x"] + 0.32 * box["width"], box["y"] + 50, steps=3)
    example.mouse.up()
    expect(example).to_have_url(re.compile("zoom=0.6.1%7E0.6.3"))
    example.locator(".u-over").hover(position={"x": 5, "y": 50})
    expect(example.locator(".u-legend")).to_contain_text("0.6.1")
    example.get_by_label("Over").first.select_option("commits")
    assert "zoom" not in example.url


def test_a_sweep_is_in_order_over_commits_too(show, history):
    for night, minor in enumerate((9, 2, 10)):
        history.add(record(night, commit=0, pins={"fastlib": f"==1.{minor}"}))
    (page := show()).locator("article td a").click()
    page.get_by_label("Over").first.select_option("commits")
    expect(part(page, "Points")).to_contain_text(re.compile(r"==1\.2.*==1\.9.*==1\.10"))
    page.locator(".u-over").hover(position={"x": 5, "y": 50})
    expect(page.locator(".u-legend")).to_contain_text("commit1.2")


def test_a_provider_has_one_colour_on_every_page(show, history):
    for benchmark, providers in {
        "a.One": ("liger", "torch"),
        "b.Two": ("axolotl", "torch"),
    }.items():
        for provider, seq in ((each, seq) for each in providers for seq in (1, 2)):
            history.add(record(0, params={"provider": provider, "seq": seq}, benchmark=benchmark))

    def colours(page):
        page.locator(".u-marker").first.wait_for(state="attached")
        return dict(
            page.locator(".u-legend")
            .first.locator(".u-series:not(:first-child) th")
            .evaluate_all(
                "all => all.map((each) => [each.innerText, each.firstChild.style.borderColor])"
            )
        )

    one, two = (colours(show(f"providers?benchmark={name}")) for name in ("a.One", "b.Two"))
    assert one["torch"] == two["torch"] not in (one["liger"], two["axolotl"])
    for provider in ("liger", "torch"):
        (page := show("providers?benchmark=a.One")).get_by_role("link", name=provider).first.click()
        expect(page.locator("h1")).to_have_text("a.One")
        assert colours(page) == one


@pytest.fixture
def changed(history):
    """The findings on a script whose gradients change at step 2."""
    script = record(0, benchmark="train.py")
    script.outcome.metrics["startup_time"] = Measurement(5, "s")
    history.add(replace(script, case=Case("train.py")))
    evidence = {
        "loss": {"old": [6.0, 5.0, 4.0], "new": [6.0, 5.5, 5.25]},
        "gradients": {"distance": [0, 0.5, 0.9], "floor": [1e-7] * 3, "allowed": [1e-5] * 3},
    }
    numerics = Numerics("changed", 2, "gradients", [MARKUP], evidence)
    curves = {
        "modules": ["a", MARKUP],
        "distance": [0, 0.1],
        "floor": [0.01] * 2,
        "allowed": [0.03] * 2,
    }
    module = {"module": MARKUP, "direction": "backward", "by_module": {"backward": curves}}
    numerics = replace(numerics, code=[f"+ train.py:3  {MARKUP}"], **module)
    reason = f"From step 2 the gradient of {MARKUP} is zero."
    rows = [Change(script.case, "numerics", Verdict.CHANGED, reason=reason, numerics=numerics)]
    sides = (SideFacts(f"trl=={each}", script.source, {"trl": each}) for each in "12")
    command = {"command": ["train.py"], "steps": 3}
    findings = Findings(
        script.started, script.machine, *sides, rows, "smoke", command, conclude(rows, {}, 0.1)
    )
    Journal(history, "comparisons").add(findings.to_json())
    return findings


def test_the_overview_opens_with_the_scripts_and_leads_to_their_numerics(show, changed):
    expect((page := show()).locator("h2")).to_contain_text(["Your scripts", "May I upgrade?"])
    expect(answer(page, "trl").locator(".badge")).to_have_text("■ hold")
    part(page, "Your scripts").get_by_role("link", name="From step 2").click()
    numerics = page.locator(".numerics")
    expect(numerics.locator("figcaption")).to_have_text(
        ["Loss", "Distance of the gradients", "Modules in the backward pass"]
    )
    numerics.locator(".u-over").last.hover(
        position={"x": numerics.locator(".u-over").last.bounding_box()["width"] * 0.75, "y": 50}
    )
    expect(numerics.locator(".u-legend").last).to_contain_text(f"module{MARKUP}old against new")
    expect(numerics.locator("pre")).to_have_text(f"+ train.py:3  {MARKUP}")
    numerics.locator(".u-over").nth(1).hover()
    expect(numerics.locator(".u-legend").nth(1)).to_contain_text("new5.0e-1noise floor1.0e-7")
    numerics.locator(".u-over").first.hover()
    expect(numerics.locator(".u-legend").first).to_contain_text("old5.00new5.50")
    expect(numerics.locator("code")).to_have_text(MARKUP)
    expect(numerics.locator("h3").last).to_have_text("Affected parameters")
    expect(part(page, "Reproduce it")).to_contain_text(re.compile("needs train.py.*-- train.py"))


def test_one_comparison_is_one_file(browser, changed, tmp_path):
    (folder := tmp_path / "alone").mkdir()
    (folder / "a.html").write_text(html_page(findings_blocks(changed), changed))
    with served(folder) as root, watched_page(browser, f"{root}a.html") as page:
        page.goto(f"{root}a.html")
        expect(page.locator("body")).to_contain_text(changed.changes[0].reason)
        expect(page.locator("pre")).to_contain_text([MARKUP, "tunewatch compare trl==1 trl==2"])
        expect(page.locator("body")).to_contain_text("It needs train.py")
        expect(page.locator("body")).to_contain_text(f"affected parameters{MARKUP}")
        widths = page.locator("img").evaluate_all("all => all.map((each) => each.naturalWidth)")
        assert len(widths) == 2 and min(widths) > 400
        assert page.locator("script, b").count() == 0
