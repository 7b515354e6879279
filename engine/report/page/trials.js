// The data, the reader's choices, and trials: each a trained model with the steps that measure it.
// In a pipeline that trains nothing, a trial is a step with metrics.

const PALETTE = [
  "#3b7cf5",
  "#f08a24",
  "#17a673",
  "#e5484d",
  "#9a6ae8",
  "#12a5c4",
  "#e062b0",
  "#8fa520",
  "#b07a4f",
  "#7d8899",
];
const LOWER_IS_BETTER = /(^|[._/])(loss|error|mae|mse|rmse|perplexity|bits)($|_(?!std))/;
const HIGHER_IS_BETTER = /(^|[._/])(accuracy|acc|auc|dice|f1|iou|precision|r2|recall)($|_(?!std))/;

const state = {
  runs: [],
  /** Curves and files, by the names that steps give them. */
  pieces: new Map(),
  trials: [],
  /** The settings that differ among all trials. */
  differing: [],
  /** The name of the metric that sums a trial up. */
  headline: undefined,
  /** The keys of the trials that are switched off. */
  hidden: new Set(),
  filter: "",
  /** What the reader picked. */
  picked: { trial: null, run: null, step: null },
  sort: null,
};
const colours = new Map();

const fileOf = (step, name) => state.pieces.get(step.files[name]);
const metricsOf = (step) =>
  Object.entries(fileOf(step, "metrics.json") ?? {}).filter(([, it]) => typeof it === "number");
const statusOf = (run, step) =>
  step.status !== "pending" ? step.status : run.state === "running" ? "running" : "stopped";

/** 1 if more of a metric is better, -1 if less is, and 0 if its name does not tell. */
function direction(name) {
  const metric = name.split(".").at(-1);
  return Number(HIGHER_IS_BETTER.test(metric)) - Number(LOWER_IS_BETTER.test(metric));
}

const matchingTrials = () => {
  const words = state.filter.toLowerCase().split(/\s+/);
  return state.trials.filter((trial) => words.every((word) => trial.searched.includes(word)));
};
const shownTrials = () => matchingTrials().filter((trial) => !state.hidden.has(trial.key));
const merit = (trial) =>
  trial.metrics.has(state.headline) ? trial.metrics.get(state.headline) * direction(state.headline) : -Infinity;
const bestOf = (trials) => trials.reduce((best, trial) => (merit(trial) > merit(best) ? trial : best), trials[0]);

/** Until the reader picks one, it is the best of the first run that is shown. */
function pickedTrial() {
  const shown = shownTrials();
  return (
    state.trials.find((it) => it.key === state.picked.trial) ?? bestOf(shown.filter((it) => it.run === shown[0].run))
  );
}

/** Until the reader picks one, it is the first, or that of the trials that are still shown. */
function pickedRun() {
  const narrowed = shownTrials().length < state.trials.length ? pickedTrial()?.run : null;
  return state.runs.find((run) => run.id === state.picked.run) ?? narrowed ?? state.runs[0];
}

const trialsIn = (run) => [...new Set(run.steps.map((step) => step.trial).filter(Boolean))];
const isModel = (step) => step.curves || step.settings.type === "train";

function trialsOf(run) {
  const [trials, owners] = [[], new Map()];
  for (const step of run.steps) {
    const before = [...new Set(step.needs.map((name) => owners.get(name)).filter(Boolean))];
    // An `eval` belongs to its model, even if its data came from another trial.
    const used =
      before.length > 1
        ? before.filter((trial) => step.needs.includes(trial.head.name) && isModel(trial.head))
        : before;
    // `select_best` may keep the winner's files, and then stands for the winner.
    const original = step.curves && before.find((trial) => trial.head.curves === step.curves);
    let trial = original || (!isModel(step) && used.length === 1 && used[0]);
    if (!trial && (isModel(step) || (!before.length && metricsOf(step).length))) {
      trials.push((trial = { key: `${run.id}/${step.name}`, run, head: step, steps: [] }));
    }
    step.trial = trial || null;
    if (trial) owners.set(step.name, trial);
    if (trial && !original) trial.steps.push(step);
  }
  // A step that only prepares for others, such as a script with a count of rows, is no trial.
  const needed = new Set(trials.flatMap((trial) => trial.head.needs));
  const prepares = (trial) => !isModel(trial.head) && trial.steps.some((step) => needed.has(step.name));
  trials.filter(prepares).forEach((trial) => trial.steps.forEach((step) => (step.trial = null)));
  return trials.filter((trial) => !prepares(trial));
}

/** Gives a trial its settings and metrics. Those of its later steps come first, as `STEP.NAME`. */
function describe(trial) {
  const { head, run, steps } = trial;
  const point = head.name.slice(withoutPoint(head.name).length);
  const later = steps.slice(1).map((step) => [point ? step.name.replace(point, "") : step.name, step]);
  const under = (name, entries) => entries.map(([key, value]) => [`${name}.${key}`, value]);
  trial.settings = new Map(Object.entries({ ...head.inherited, ...head.settings }));
  trial.laterSettings = new Map(later.flatMap(([name, step]) => under(name, Object.entries(step.settings))));
  trial.metrics = new Map([...later.flatMap(([name, step]) => under(name, metricsOf(step))), ...metricsOf(head)]);
  trial.status = statusOf(run, head);
  if (!colours.has(trial.key)) {
    colours.set(trial.key, PALETTE[colours.size] ?? `hsl(${(colours.size * 137.5) % 360} 62% 52%)`);
  }
  trial.colour = colours.get(trial.key);
}

/** The settings that differ between trials of one type. A later step counts only where a trial has it. */
function differingSettings(trials) {
  const differing = new Set(new Set(trials.map((it) => it.settings.get("type"))).size > 1 ? ["type"] : []);
  for (const type of new Set(trials.map((it) => it.settings.get("type")))) {
    const alike = trials.filter((it) => it.settings.get("type") === type);
    for (const name of new Set(alike.flatMap((it) => [...it.settings.keys(), ...it.laterSettings.keys()]))) {
      const values = new Set(alike.map((it) => settingOf(it, name)));
      if (!alike.some((it) => it.settings.has(name))) values.delete(undefined);
      if (values.size > 1) differing.add(name);
    }
  }
  return [...differing];
}

const settingOf = (trial, name) => trial.settings.get(name) ?? trial.laterSettings.get(name);

/** Finds the trials in the runs. An unnamed run that only repeats another's trial adds none. */
function findTrials() {
  const all = state.runs.flatMap(trialsOf);
  const content = (trial) => trial.steps.map((step) => `${step.name} ${step.id} ${step.result ?? trial.key}`).join();
  const kept = new Map(all.map((trial) => [content(trial), trial]));
  all.filter((trial) => trial.run.name).forEach((trial) => kept.set(content(trial), trial));
  state.trials = all.filter((trial) => trial.run.name || kept.get(content(trial)) === trial);
  for (const step of state.runs.flatMap((run) => run.steps)) {
    if (step.trial && !step.trial.run.name) step.trial = kept.get(content(step.trial));
  }
  state.trials.forEach(describe);
  state.differing = differingSettings(state.trials);
  state.headline = headlineMetric();
  labelTrials(state.trials);
}

/** Names each trial by as little of its run and its step as tells it from the others. */
function labelTrials(trials) {
  const distinct = (value) => new Set(trials.map(value)).size;
  const [hasRuns, hasSteps] = [distinct((it) => it.run) > 1, distinct((it) => it.head.name) > 1];
  const isOneSweep = distinct((it) => withoutPoint(it.head.name)) === 1;
  const shortened = ({ head }) => {
    const name = head.name.replace(/([[,])[\w.]*\.(?=[a-z_]\w*=)/gi, "$1");
    return isOneSweep ? name.replace(/^[^[]*\[(.*)\]$/s, "$1").replace(/,(?=[\w.]+=)/g, ", ") : name;
  };
  const stepLabel = distinct(shortened) === distinct((it) => it.head.name) ? shortened : (it) => it.head.name;
  for (const trial of trials) {
    const isRunTold = hasRuns || (trial.run.name && !hasSteps);
    trial.label = [isRunTold && runLabel(trial.run), (hasSteps || !isRunTold) && stepLabel(trial)]
      .filter(Boolean)
      .join(" / ");
    const told = state.differing.map((name) => `${name}=${setting(settingOf(trial, name))}`);
    trial.searched = [trial.label, trial.head.name, trial.run.id, trial.run.pipeline, trial.status, ...told]
      .join(" ")
      .toLowerCase();
  }
}

/** The metric that best sums the trials up: a score of a later step, if there is one. */
function headlineMetric() {
  const names = [...new Set(state.trials.flatMap((trial) => [...trial.metrics.keys()]))].filter(direction);
  const isLoss = (name) => name.endsWith("loss");
  return names.find((it) => it.includes(".") && !isLoss(it)) ?? names.find((it) => !isLoss(it)) ?? names[0];
}
