// One run: its totals, its steps as a graph, and the step that was picked.

const NODE = { width: 176, height: 56 };
/** Beyond this, laying the graph out is slow and reading it hopeless, so the steps are listed. */
const MOST_NODES = 150;
/** A sweep's box takes the first of these that any of its points has. */
const STATUSES = [...UNFINISHED, "ran", "cached"];

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

function drawPipeline() {
  const run = pickedRun();
  if (!run) return showSection("pipeline", null, null);
  const onchange = (event) => {
    const chosen = state.runs[event.target.selectedIndex];
    state.picked = { trial: bestOf(trialsIn(chosen), chosen)?.key, run: chosen.id, step: null };
    drawPicked();
  };
  const option = (it) => el("option", { value: it.id, selected: it === run }, `${runLabel(it)} · ${it.pipeline}`);
  const chooser =
    state.runs.length > 1 && el("select", { onchange, id: "run", "aria-label": "Run" }, state.runs.map(option));
  const groups = groupsOf(run);
  const errors = run.steps.filter((step) => step.error && statusOf(run, step) !== "interrupted").slice(0, 5);
  const body = el(
    "div.card",
    {},
    state.choices.filter((choice) => choice.run === run).map(winnerLine),
    el("dl.totals", {}, totals(run)),
    el("div.scroll.graph", {}, graph(run, groups)),
    errors.map((step) => el("p.error", {}, el("strong", {}, step.name), " ", step.error)),
    stepDetails(run, groups.get(withoutPoint(state.picked.step ?? ""))?.steps ?? []),
  );
  showSection("pipeline", chooser, body);
}

const total = (name, value, kind) => el("div", { class: kind }, el("dt", {}, name), el("dd", {}, value));

/** The winner with the value that it won by, and its score in a step that follows the choice. */
function winnerLine({ run, step, settings, metric, candidates: [{ value, steps }], winners }) {
  const text = settings.join(", ") || "the only setting";
  const name = winners.length ? el("button.link", { onclick: () => pick(winners[0]) }, text) : text;
  const isMean = metricsOf(step).some(([name]) => name === `${step.settings.metric}_std`) && steps.length > 1;
  const later = run.steps.filter((it) => it.needs.includes(step.name) && !isModel(it));
  const scores = new Map(later.flatMap((it) => metricsOf(it).map(([name, value]) => [`${it.name}.${name}`, value])));
  const score = headlineMetric([...scores.keys()]);
  return el(
    "dl.totals.choice",
    {},
    total(["Winner of ", el("code", {}, step.name)], name),
    value != null && total(isMean ? `Mean ${metric} of ${steps.length}` : metric, number(value)),
    score && total(score, number(scores.get(score))),
  );
}

function totals(run) {
  const cached = run.steps.filter((step) => step.status === "cached");
  const reused = sum(run.steps, reusedUpdates);
  // A run lists its cached steps only when it ends.
  if (run.state !== "finished") return total("Run", statusChip(run.state));
  const trials = trialsIn(run);
  const metric = metricOf(trials);
  const hasWinner = state.choices.some((choice) => choice.run === run);
  const score = hasWinner ? undefined : bestOf(trials, run)?.metrics.get(metric);
  return [
    score !== undefined && total(`${trials.length > 1 ? "Best " : ""}${metric}`, number(score)),
    total("Took", duration(run.seconds)),
    total("Steps cached", `${cached.length} of ${run.steps.length}`),
    cached.length > 0 && total("Time saved", duration(sum(cached, (step) => step.seconds)), "saved"),
    reused > 0 && total("Updates reused", number(reused), "saved"),
  ];
}

/** The updates that a step took from a checkpoint or a shorter run. */
function reusedUpdates(step) {
  return (step.status === "ran" && fileOf(step, "metrics.json")?.updates - step.counters.updates_run) || 0;
}

/** The steps by name, with the points of a sweep together. */
function groupsOf(run) {
  const groups = new Map();
  const group = (name) => groups.get(name) ?? groups.set(name, { name, steps: [], needs: new Set() }).get(name);
  for (const step of run.steps) {
    const needs = step.needs.map((name) => group(withoutPoint(name)).name);
    const own = group(withoutPoint(step.name));
    own.steps.push(step);
    needs.forEach((name) => own.needs.add(name));
  }
  return groups;
}

function graph(run, groups) {
  const nodes = [...groups.values()];
  if (nodes.length > MOST_NODES)
    return el(
      "div.listed",
      {},
      nodes.map((group) => graphNode(run, group, {})),
    );
  if (!nodes.length) return el("p.muted", {}, "No step has started.");
  // By position, as the library keeps names in plain objects.
  const layout = new dagre.graphlib.Graph().setGraph({ rankdir: "LR", nodesep: 16, ranksep: 40, edgesep: 12 });
  nodes.forEach((group, index) => layout.setNode(index, { ...NODE }));
  nodes.forEach((group, index) =>
    group.needs.forEach((name) => layout.setEdge(nodes.indexOf(groups.get(name)), index, {})),
  );
  dagre.layout(layout);

  const edge = (ends) => {
    const [from, to] = [layout.node(ends.v), layout.node(ends.w)];
    const points = [{ x: from.x + NODE.width / 2, y: from.y }];
    // The middle points alternate between the gaps and the columns that the edge passes.
    for (const { x, y } of layout
      .edge(ends)
      .points.slice(1, -1)
      .filter((_, index) => index % 2)) {
      points.push({ x: x - NODE.width / 2, y }, { x: x + NODE.width / 2, y });
    }
    const end = { x: to.x - NODE.width / 2 - 1, y: to.y };
    const bends = [...points.slice(1), { x: end.x - 6, y: end.y }].map(({ x, y }, index) => {
      const middle = (points[index].x + x) / 2;
      return `C${middle},${points[index].y} ${middle},${y} ${x},${y}`;
    });
    return [
      svg("path", { d: `M${points[0].x},${points[0].y} ${bends.join(" ")}` }),
      svg("polygon", { points: `${end.x},${end.y} ${end.x - 7},${end.y - 4} ${end.x - 7},${end.y + 4}` }),
    ];
  };
  const { width, height } = layout.graph();
  const place = ({ x, y }) => ({
    position: "absolute",
    left: `${x - NODE.width / 2}px`,
    top: `${y - NODE.height / 2}px`,
  });
  return el(
    "div.drawing",
    { style: { width: `${width}px`, height: `${height}px` } },
    svg("svg", { width, height }, layout.edges().map(edge)),
    nodes.map((group, index) => graphNode(run, group, place(layout.node(index)))),
  );
}

function graphNode(run, { name, steps }, place) {
  const having = (status) => steps.filter((step) => statusOf(run, step) === status);
  const statuses = STATUSES.filter((status) => having(status).length);
  // A run that is not over has no record of the steps that it found cached.
  const status = statuses[0] ?? "cached";
  const seconds = sum(having(status), (step) => step.seconds);
  const time = seconds > 0 && `${status === "cached" ? "saved " : ""}${duration(seconds)}`;
  const isPicked = steps.some((step) => step.name === state.picked.step);
  const onclick = () => {
    const trial = pickedTrial();
    const first = steps.find((step) => step.trial === trial) ?? steps[0];
    state.picked.step = isPicked ? null : first?.name;
    drawPicked();
  };
  const counts = statuses.map((it) => `${having(it).length} ${it}`).join(", ");
  const style = { ...place, width: `${NODE.width}px`, height: `${NODE.height}px` };
  return el(
    "button.node",
    {
      "data-status": status,
      "aria-pressed": String(isPicked),
      title: `${name}: ${counts}`,
      id: `step ${name}`,
      style,
      onclick,
    },
    el("span.name", {}, name),
    statusChip(status, steps.length > 1 ? `${having(status).length}/${steps.length} ${status}` : status),
    el("span.type", {}, steps[0]?.settings.type),
    el("span.time", {}, time),
  );
}

function stepDetails(run, steps) {
  const step = steps.find((it) => it.name === state.picked.step);
  if (!step) return null;
  const onchange = (event) => {
    state.picked.step = event.target.value;
    drawPicked();
  };
  const options = steps.map((it) => el("option", { value: it.name, selected: it === step }, it.name));
  const facts = [
    ["run", run.id],
    ["commit", run.commit],
    ["id", step.id],
    ["error", statusOf(run, step) !== "interrupted" && step.error],
  ].filter(([, it]) => it);
  const list = (title, entries) =>
    entries.length > 0 && [
      el("h4", {}, title),
      el(
        "dl.facts",
        {},
        entries.map(([name, value]) => el("div", {}, el("dt", {}, dotted(name)), el("dd", {}, String(value)))),
      ),
    ];
  return el(
    "div.details",
    {},
    steps.length > 1
      ? el("select", { onchange, id: "point", "aria-label": "Point" }, options)
      : el("h3", {}, step.name),
    list(
      "Metrics",
      metricsOf(step).map(([name, value]) => [name, number(value)]),
    ),
    list("Settings", Object.entries(step.settings)),
    list("Record", facts),
  );
}
