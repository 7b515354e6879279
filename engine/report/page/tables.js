// The table of results, and the table of the settings that differ.

const MOST_COMPARED = 8;
/** More would push the metrics out of sight. */
const MOST_LEADING_SETTINGS = 4;
/** Sizes that say nothing of how good a result is. They are in the step's details. */
const UNTOLD = /(^|\.)(count|tokens)$/;

function columnsOf(trials) {
  const metrics = metricsAmong(trials).filter((name) => !UNTOLD.test(name));
  const column = (kind, name, value, text = String) => ({ kind, name, value, text });
  const settings = differingSettings(trials).map((name) => column("setting", name, (trial) => settingOf(trial, name)));
  const measures = metrics.map((name) => column("metric", name, (trial) => trial.metrics.get(name), number));
  return [
    column("trial", "name", (trial) => trial.label),
    column("trial", "status", (trial) => trial.status, statusChip),
    ...(settings.length > MOST_LEADING_SETTINGS ? [...measures, ...settings] : [...settings, ...measures]),
    column("time", "time", (trial) => trial.head.seconds || undefined, duration),
  ];
}

/** Numbers before text, and empty cells last in either direction. */
function compareCells(a, b, sign) {
  if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
  const [isA, isB] = [a, b].map((it) => typeof it === "number");
  return sign * (isA && isB ? a - b : isB - isA || naturally(String(a), String(b)));
}

function drawResults() {
  const [trials, picked] = [shownTrials(), pickedTrial()];
  if (!trials.length) return showSection("results", null, null);
  const columns = columnsOf(trials);
  const id = ({ kind, name }) => `sort ${kind} ${name}`;
  const sorted = columns.find((column) => id(column) === state.sort?.column);
  if (sorted) trials.sort((a, b) => compareCells(sorted.value(a), sorted.value(b), state.sort.sign));

  for (const column of columns) {
    const values = trials.map(column.value).filter((it) => it !== undefined);
    column.better = column.kind === "metric" ? direction(column.name) : 0;
    column.isNumeric = values.every((it) => typeof it === "number");
    if (column.better && new Set(values).size > 1)
      column.best = values.reduce((a, b) => ((b - a) * column.better > 0 ? b : a));
  }
  const heading = (column) => {
    const onclick = () => {
      state.sort = { column: id(column), sign: column === sorted ? -state.sort.sign : column.better > 0 ? -1 : 1 };
      keepingFocus(drawResults);
    };
    const dot = column.name.lastIndexOf(".") + 1;
    const order = column === sorted && (state.sort.sign > 0 ? "ascending" : "descending");
    const name = [el("small", {}, column.name.slice(0, dot)), column.name.slice(dot)];
    return el(
      "th",
      { class: column.isNumeric && "number", "aria-sort": order },
      el("button", { onclick, id: id(column) }, name),
    );
  };
  const cell = (trial, column) => {
    const value = column.value(trial);
    const classes = [column.kind, column.isNumeric && "number", value !== undefined && value === column.best && "best"];
    const content = value === undefined ? el("span.muted", {}, "–") : column.text(value);
    return el(
      "td",
      { class: classes.filter(Boolean).join(" "), title: value },
      column === columns[0] && swatch(trial),
      content,
      column.name === "status" && column.kind === "trial" && winnerChip(trial),
    );
  };
  const row = (trial) =>
    el(
      "tr",
      { class: trial === picked && trials.length > 1 && "picked", onclick: () => pick(trial) },
      columns.map((it) => cell(trial, it)),
    );
  const table = el(
    "table.data.rows",
    {},
    el("thead", {}, el("tr", {}, columns.map(heading))),
    el("tbody", {}, trials.map(row)),
  );
  const download = el("button.link", { id: "csv", onclick: () => downloadCsv(columns, trials) }, "Download CSV");
  showSection("results", download, el("div.card.scroll", {}, table));
}

function downloadCsv(columns, trials) {
  const rows = [columns.map((it) => it.name), ...trials.map((trial) => columns.map((it) => it.value(trial)))];
  // Without the byte-order mark, Excel does not read it as UTF-8.
  const text = `\ufeff${rows.map((row) => `${row.map(csvCell).join(",")}\r\n`).join("")}`;
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  el("a", { href, download: "results.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function drawDifferences() {
  const picked = pickedTrial();
  const others = shownTrials().filter((trial) => trial !== picked);
  if (!picked || !others.length) return showSection("differences", null, null);
  const trials = [picked, ...others.slice(0, MOST_COMPARED - 1)];
  const row = (name) => {
    const cell = (value) =>
      el("td.setting", { class: value !== settingOf(picked, name) && "changed", title: value }, setting(value));
    return el(
      "tr",
      {},
      el("th", { scope: "row" }, name),
      trials.map((trial) => cell(settingOf(trial, name))),
    );
  };
  const rows = differingSettings(trials).map(row);
  const headings = trials.map((trial) => el("th", { title: trial.label }, swatch(trial), trial.label));
  const table = el(
    "table.data",
    {},
    el("thead", {}, el("tr", {}, el("th", {}, "setting"), headings)),
    el("tbody", {}, rows),
  );
  const some = others.length >= trials.length ? `, for ${trials.length - 1} of ${others.length} others` : "";
  showSection(
    "differences",
    el("span.muted", {}, `Against ${picked.label}${some}`),
    rows.length ? el("div.card.scroll", {}, table) : el("p.card.note", {}, "Their settings are the same."),
  );
}
