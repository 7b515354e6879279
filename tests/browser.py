"""Looks at a report in Chromium, as a reader would. tests/training/browser.rs makes the runs."""

import csv
import json
import math
import os
import random
import re
import shutil
import statistics
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
# The highest row of a canvas that has a coloured pixel, and its column, as shares of the canvas's size.
HIGHEST_COLOUR = """canvas => {
  const {width, height} = canvas, {data} = canvas.getContext("2d").getImageData(0, 0, width, height);
  for (let at = 0; at < data.length; at += 4) {
    const colour = data.slice(at, at + 3);
    if (data[at + 3] > 60 && Math.max(...colour) - Math.min(...colour) > 60) {
      return [Math.floor(at / 4 / width) / height, (at / 4 % width) / width];
    }
  }
}"""
# Whether the first chart has a full-strength line at an update.
HAS_LINE = """(canvas, update) => {
  const {plot} = charts[0], {top, height} = plot.bbox;
  const {data} = canvas.getContext("2d").getImageData(plot.valToPos(update, "x", true), top, 1, height);
  const isVivid = (colour) => Math.max(...colour) - Math.min(...colour) > 60;
  return data.some((alpha, at) => at % 4 == 3 && alpha > 150 && isVivid(data.slice(at - 3, at)));
}"""


def plot(page, name):
    return page.locator(f'.chart[data-name="{name}"] .u-over')


def point(page, name, x, y=0.5):
    """A place in a chart, given as shares of its size."""
    page.locator(f'.chart[data-name="{name}"]').scroll_into_view_if_needed()
    expect(plot(page, name)).to_be_visible()
    box = plot(page, name).bounding_box()
    return box["x"] + x * box["width"], box["y"] + y * box["height"]


def hover(page, name, x):
    """The update that the tooltip tells of."""
    page.mouse.move(0, 0)
    page.mouse.move(*point(page, name, x))
    return int(re.search(r"updates? ([\d,]+)", page.locator("#tooltip").inner_text())[1].replace(",", ""))


def pick(page, name):
    page.locator("#trials button", has=page.get_by_text(name, exact=True)).click()


def sweep(page, _):
    steps = json.loads(Path("run.json").read_text())["steps"]
    names = [f"learning_rate={rate}" for rate in [0.0001, 0.02, 0.005]]
    models, scores = ({name: steps[f"{step}[optimizer.{name}]"] for name in names} for step in ["model", "score"])
    # The second run only repeats the first, and `best` stands for its winner.
    expect(page.locator("#trials .name")).to_have_text(names)
    expect(page.locator(".node .chip")).to_have_text(["cached", "3/3 cached", "3/3 cached", "cached"])
    expect(page.locator(".choice")).to_contain_text(f"Winner of bestoptimizer.{names[1]}score.loss")
    expect(page.locator(".totals").last).to_contain_text(re.compile(r"8 of 8Time saved[1-9]"))
    pick(page, names[0])
    page.locator(".node", has_text="model").click()
    expect(page.locator(".details")).to_contain_text(models[names[0]]["id"])

    assert hover(page, "loss", 0.5) == 30
    history = Path(models[names[1]]["path"], "history.jsonl").read_text().splitlines()
    loss = next(it["loss"] for it in map(json.loads, history) if it["step"] == 30 and "loss" in it)
    expect(page.locator("#tooltip tr", has_text=names[1])).to_contain_text(f"{loss:#.4g}")
    page.mouse.down()
    page.mouse.move(*point(page, "loss", 0.75), steps=4)
    page.mouse.up()
    expect(page.locator("#reset")).to_be_visible()
    assert hover(page, "learning_rate", 0.2) == 33
    page.mouse.dblclick(*point(page, "loss", 0.5))
    expect(page.locator("#reset")).to_be_hidden()
    assert hover(page, "learning_rate", 0.2) == 12

    def score(name):
        return json.loads(Path(scores[name]["path"], "metrics.json").read_text())

    ranked = sorted(names, key=lambda name: score(name)["loss"])
    for order in [ranked, ranked[::-1]]:
        page.get_by_role("button", name="score. loss").click()
        expect(page.locator("#results td:first-child")).to_have_text(order)

    pick(page, names[1])
    expect(page.locator("#differences tbody tr > *")).to_have_text(
        ["optimizer.learning_rate", "0.02", "0.0001", "0.005"]
    )
    right = sum(map(int, page.locator(".confusion .right").all_inner_texts()))
    assert right == round(50 * score(names[1])["accuracy"])
    page.fill("#filter", "0.005")
    expect(page.locator("#results td:first-child")).to_have_text(names[2:])

    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"light => {background} !== light", arg=light)


def text(page, hostile):
    name = """<img src=x onerror="alert('3')"><script>"""
    pick(page, name)
    expect(page.locator(".confusion tbody th").first).to_have_text(hostile)
    page.locator(".node", has_text=name).click()
    expect(page.locator(".details h3")).to_have_text(name)
    hover(page, "accuracy", 0.5)
    expect(page.locator("#tooltip")).to_contain_text(name)
    pick(page, "gpt")
    expect(page.locator("#outputs pre")).to_contain_text(hostile)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 4)

    with page.expect_download() as download:
        page.click("#csv")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["params.note"]]
    assert [row["params.note"] for row in rows] == ["'=1+1", "'+A1", "'-2+3", "'@SUM(A1)", "-4", hostile]
    assert all(row["name"].startswith("'=script") and row["'-gain"] == "-1.5" for row in rows)


def outputs(page, _):
    expect(page.locator("#pipeline .error")).to_contain_text("training diverged")
    pick(page, "prices")
    expect(page.locator("#outputs h3")).to_have_text("Residuals of price")
    assert [bool(it.evaluate(HIGHEST_COLOUR)) for it in page.locator("#outputs canvas").all()] == [True, True]
    pick(page, "unet")
    expect(page.locator(".example figcaption")).to_have_text(["image", "true", "predicted"] * 5)
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth === 8)")

    # One update in 100,000 reaches the top of the chart, a little past its middle.
    page.fill("#filter", "script")
    assert hover(page, "loss", 0.999) > 99_000
    row, column = page.locator(".chart canvas:not(.overlay)").evaluate(HIGHEST_COLOUR)
    assert row < 0.2 and 0.5 < column < 0.62, (row, column)


def shown(page, text):
    """The names of the trials that the filter `text` leaves."""
    page.fill("#filter", text)
    return page.locator("#trials .name").all_inner_texts()


def winner(page, _):
    # The more accurate a point, the higher its cost. Point 1 has the cheapest fold, and 3 the cheapest mean.
    expect(page.locator(".choice dt")).to_have_text(["Winner of best", "Mean cost of 2"])
    expect(page.locator(".choice dd")).to_have_text(["params.x=3", "3"])
    expect(page.locator("#pipeline")).not_to_contain_text("accuracy")
    chosen = page.locator("#trials li", has=page.locator(".winner")).locator(".name")
    expect(chosen).to_have_text(["fold=0, x=3", "fold=1, x=3"])
    expect(page.locator("#trials .picked .winner")).to_be_visible()
    page.get_by_role("button", name="Best 5").click()
    names = page.locator("#results td:first-child").all_inner_texts()
    assert names == [f"fold={fold}, x={x}" for fold in [0, 1] for x in [3, 4, 5, 6, 7]], names


def filters(page, _):
    assert shown(page, "seed=2") == ["optimizer=adam, seed=2", "optimizer=adamw, seed=2"]
    assert shown(page, "seed = 2 optimizer=adam") == ["optimizer=adam, seed=2"]
    assert shown(page, "optimizer=adamw, seed=20") == ["optimizer=adamw, seed=20"]
    assert shown(page, "model[optimizer=adam,seed=21]") == ["optimizer=adam, seed=21"]
    for text in ["train_steps=3", "learning_rate=1e-3", "hidden=[6, 4]", "DATASET.target=kind", "seed=", "seed"]:
        assert len(shown(page, text)) == 6, text
    for text in ["train_steps=30", "hidden=[6]", "eed=2", "seed=3"]:
        assert shown(page, text) == [], text


def statuses(page, _):
    expect(page.locator(".node", has_text="model")).to_contain_text("interrupted")
    expect(page.locator("#pipeline .error")).to_have_count(0)
    assert shown(page, "status=ran") == ["first / script[x=1]"]
    assert shown(page, "status=interrupted") == ["second / model"]
    assert sorted(shown(page, "status=failed")) == ["first / script[x=2]", "first / unscored"]
    for chips in ["#results .chip", "#trials .chip"]:
        expect(page.locator(chips)).to_have_text(["failed"] * 2)


def rows_at(page, name, update):
    """The cells of the tooltip at an update of 1,000, by the name of each row."""
    page.mouse.move(0, 0)
    page.mouse.move(*point(page, name, update / 1000))
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#tooltip tr").all()]
    return {row[0]: row[1:] for row in rows}


def curves(page, _):
    rows = rows_at(page, "validation/loss", 40)
    assert [rows["spike"][:2], rows["diverging"][:2]] == [["update 40", "40"], ["update 500", "500"]], rows
    # Another line's gap does not take the pointer from the line under it.
    page.mouse.move(*point(page, "loss", 0.45, 0.95))
    expect(page.locator("#tooltip .gap")).to_be_visible()
    expect(page.locator("#tooltip .nearest")).not_to_contain_text("gaps")

    # The loss alternates between 1 and 2, so its smoothed line is at 1.5 wherever nothing else happens.
    for name, updates in [("spike", [290, 310, 900]), ("diverging", [790])]:
        page.fill("#filter", name)
        for update in updates:
            assert abs(float(rows_at(page, "loss", update)[name][-2]) - 1.5) < 0.1, (name, update)
        labels = page.evaluate("charts[0].plot.axes[1]._values")
        assert len(labels) > 3 and "1" in labels and float(labels[-1]) >= 1e16, labels

    page.fill("#filter", "gaps")
    expect(page.locator(".gaps")).to_have_text("gaps: NaN or infinite at update 400 and 200 more")
    assert [rows_at(page, "loss", update)["gaps"][0] for update in [450, 950]] == ["NaN or infinite"] * 2
    canvas = page.locator('.chart[data-name="loss"] canvas:not(.overlay)')
    assert [canvas.evaluate(HAS_LINE, update) for update in [300, 450, 600]] == [True, False, True]
    row, column = canvas.evaluate(HIGHEST_COLOUR)
    # The crosses stand above the chart, whose axis takes the first eighth of the canvas.
    assert row < 0.05 and 0.44 < column < 0.56, (row, column)


def smoothing(page, _):
    """Noise is averaged as by a plain centred mean, and wild values move nothing but themselves."""
    for seed in range(30):
        draw = random.Random(seed)
        count, reach = draw.randint(200, 900), draw.randint(3, 60)
        noise = [draw.gauss(5, 1) for _ in range(count)]
        wild = {at: draw.choice([-1, 1]) * 10.0 ** draw.randint(3, 300) for at in draw.sample(range(count), 3)}
        wild |= {count - 1 - at: 10.0 ** (60 - at) for at in range(draw.randint(0, 50))}
        values = [wild.get(at, value) for at, value in enumerate(noise)]
        line = page.evaluate("([values, reach]) => [...smoothed(new Float64Array(values), reach)]", [values, reach])
        for at, value in enumerate(line):
            window = range(at - min(reach, at), min(count, at + min(reach, at) + 1))
            expected = wild.get(at) or statistics.fmean(noise[it] for it in window if it not in wild)
            assert math.isclose(value, expected, rel_tol=0.02), (seed, at, value, expected)


def live(page, _):
    expect(page.locator(".node", has_text="model")).to_contain_text("running")
    expect(page.locator("#connection")).to_have_text("live")
    reach = "charts[0]?.plot.scales.x.max"
    first = page.wait_for_function(f"() => {reach}").json_value()
    page.wait_for_function(f"first => {reach} > first", arg=first)
    page.context.set_offline(True)
    expect(page.locator("#connection")).to_have_text("offline")


def main(check, argument):
    url = argument if check == "live" else Path("report.html").resolve().as_uri()
    with sync_playwright() as playwright:
        chromium = os.environ.get("ENGINE_TEST_CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda it: it.url.startswith((url, "data:", "blob:")) or faults.append(it.url))
        page.goto(url)
        try:
            checks = [sweep, text, outputs, winner, filters, statuses, curves, smoothing, live]
            {it.__name__: it for it in checks}[check](page, argument)
        finally:
            assert not faults, faults


main(*sys.argv[1:])
