// The section with a chart for each name in the histories.

const VALIDATION = "validation/";
/** These are set and not measured, so they have no noise to smooth away. */
const EXACT = ["learning_rate", "loss_scale", "overflows"];
const LAST = ["learning_rate", "grad_norm", "loss_scale", "overflows"];
const NOT_FINITE = "NaN or infinite";
const MOST_GAP_NOTES = 3;

const view = {
  /** From 0 to 1. */
  smoothing: 0.5,
  /** Whether validation shares the chart of training. Until the reader says, it does for a few trials. */
  together: null,
  steps: null,
  /** By chart: the zoomed range of values, and whether the axis is logarithmic. */
  values: new Map(),
  isLog: new Map(),
};
let charts = [];

const curvesOf = (trial) => state.pieces.get(trial.head.curves)?.curves ?? [];
const highlight = (trial) => charts.forEach((chart) => chart.highlight(trial));
const isTogether = () => view.together ?? shownTrials().length <= 2;

/** Charts are drawn as they come into view, because hundreds of lines take a while. */
const chartWatcher = new IntersectionObserver(
  (entries) => entries.forEach(({ isIntersecting, target }) => isIntersecting && target.draw()),
  { rootMargin: "200px" },
);

function drawCurves() {
  const hasCurves = state.trials.some((trial) => trial.head.curves || trial.status === "running");
  const hasValidation = state.trials.flatMap(curvesOf).some((curve) => curve.name.startsWith(VALIDATION));
  const change = (set) => (event) => {
    set(event.target);
    drawCharts();
  };
  const controls = [
    el("span.muted.hint", {}, "Drag to zoom"),
    el("button.link", { id: "reset", hidden: true, onclick: resetZoom }, "Reset zoom"),
    hasValidation &&
      el(
        "label",
        {},
        el("input", {
          type: "checkbox",
          id: "together",
          checked: isTogether(),
          onchange: change((it) => (view.together = it.checked)),
        }),
        "Overlay validation",
      ),
    el(
      "label",
      {},
      "Smoothing",
      el("input", {
        type: "range",
        id: "smoothing",
        min: 0,
        max: 1,
        step: 0.05,
        value: view.smoothing,
        oninput: change((it) => (view.smoothing = it.valueAsNumber)),
      }),
    ),
  ];
  showSection("curves", controls, hasCurves ? el("div.grid", { id: "charts" }) : null);
  drawCharts();
}

function resetZoom() {
  view.steps = null;
  view.values.clear();
  drawCharts();
}

/** Each chart's name with its curves: the loss first, and the optimizer's numbers last. */
function curvesByChart() {
  const all = shownTrials().flatMap((trial) => curvesOf(trial).map((curve) => ({ trial, curve })));
  const [names, byChart, together] = [new Set(all.map(({ curve }) => curve.name)), new Map(), isTogether()];
  const measure = (name) => name.replace(VALIDATION, "");
  for (const it of all) {
    const name = together && names.has(measure(it.curve.name)) ? measure(it.curve.name) : it.curve.name;
    if (!byChart.has(name)) byChart.set(name, []);
    byChart.get(name).push({ ...it, isDashed: name !== it.curve.name });
  }
  const rank = (name) => (measure(name) === "loss" ? -2 : LAST.indexOf(name));
  return [...byChart].sort(([a], [b]) => rank(a) - rank(b) || naturally(measure(a), measure(b)) || a.length - b.length);
}

function drawCharts() {
  charts.forEach((chart) => chart.plot.destroy());
  charts = [];
  chartWatcher.disconnect();
  hideTooltip();
  if (!byId("charts")) return;
  byId("reset").hidden = !view.steps && !view.values.size;
  const byChart = curvesByChart();
  const ends = byChart.flatMap(([, curves]) => curves.map(({ curve }) => lastStep(decoded(curve))));
  const steps = view.steps ?? [0, ends.reduce((a, b) => Math.max(a, b), 1)];
  const cards = byChart.map(([name, curves]) => chartCard(name, curves, steps));
  const waiting = shownTrials().length ? "No updates yet." : "Nothing is selected.";
  const errors = shownTrials()
    .map((trial) => [trial, state.pieces.get(trial.head.curves)?.error])
    .filter(([, it]) => it);
  replace(
    byId("charts"),
    cards.length ? cards : el("p.card.note", {}, waiting),
    errors.map(([trial, error]) => el("p.card.error", {}, `${trial.label}: ${error}`)),
  );
  const isInView = cards
    .map((card) => card.getBoundingClientRect())
    .map((box) => box.top < innerHeight && box.bottom > 0);
  cards.forEach((card, index) => (isInView[index] ? card.draw() : chartWatcher.observe(card)));
}

function chartCard(name, curves, steps) {
  const area = el("div.area", { style: { height: `${CHART_HEIGHT}px` } });
  const toggle = el("button.toggle", { title: "Logarithmic axis", id: `log ${name}` }, "log");
  const key = curves.some((it) => it.isDashed) && el("span.key", {}, el("i"), "training", el("i.dashed"), "validation");
  const card = el(
    "figure.card.chart",
    { "data-name": name },
    el("figcaption", {}, el("h3", {}, name), key, toggle),
    area,
    gapsNote(curves),
  );
  const onZoom = (...ranges) => {
    if (!ranges.length) return resetZoom();
    view.steps = ranges[0] ?? view.steps;
    if (ranges[1]) view.values.set(name, ranges[1]);
    // The library is still handling the drag.
    setTimeout(drawCharts);
  };
  card.draw = () => {
    chartWatcher.unobserve(card);
    const lines = curves.map((it) => lineOf(it, steps));
    const isLog = view.isLog.get(name) ?? suitsLog(name, lines, steps);
    toggle.setAttribute("aria-pressed", isLog);
    toggle.onclick = () => {
      view.isLog.set(name, !isLog);
      view.values.delete(name);
      drawCharts();
    };
    charts.push(lineChart(area, lines, { steps, values: view.values.get(name), isLog, onZoom }));
  };
  return card;
}

const lineLabel = ({ trial, isDashed }) => `${trial.label}${isDashed ? " (validation)" : ""}`;

/** Says which of a chart's lines were not finite, and when. */
function gapsNote(curves) {
  const broken = curves.filter(({ curve }) => curve.gaps);
  const told = (it) => {
    const { first, count } = it.curve.gaps;
    const when = `${NOT_FINITE} at update ${number(first)}${count > 1 ? ` and ${number(count - 1)} more` : ""}`;
    return el("li", {}, swatch(it.trial), `${lineLabel(it)}: `, el("span.gap", {}, when));
  };
  const rest = broken.length - MOST_GAP_NOTES;
  const more = rest > 0 && el("li", {}, `and ${counted(rest, "other")}`);
  return broken.length > 0 && el("ul.gaps", {}, broken.slice(0, MOST_GAP_NOTES).map(told), more);
}

/** Smoothing reaches over a share of what is in view, so zooming in brings out detail. */
function lineOf({ trial, curve, isDashed }, [from, to]) {
  const numbers = decoded(curve);
  const isExact = EXACT.includes(curve.name) || curve.name.startsWith(VALIDATION);
  const inView = nearestIndex(numbers.steps, to) - nearestIndex(numbers.steps, from);
  const share = numbers.isThinned ? 0.03 * view.smoothing ** 3 : 0.07 * view.smoothing ** 2;
  return { ...numbers, trial, isDashed, line: smoothed(numbers.mean, isExact ? 0 : Math.round(inView * share)) };
}

/** On a linear axis, a loss that falls far or spikes high would press the rest of its curve flat. */
function suitsLog(name, lines, steps) {
  const [low, high] = valueRange(lines, steps, false) ?? [];
  const middles = lines.flatMap(({ mean }) => mean[mean.length >> 1] ?? []).sort((a, b) => a - b);
  return (direction(name) < 0 || name === "grad_norm") && low >= 0 && high > 12 * middles[middles.length >> 1];
}
