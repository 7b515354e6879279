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
/** How a step can fall short. A trial takes the first of these that any of its steps has. */
const UNFINISHED = ["failed", "interrupted", "running", "killed", "skipped"];

const state = {
  runs: [],
  /** Curves and files, by the names that steps give them. */
  pieces: new Map(),
  trials: [],
  /** The settings that differ among all trials. */
  differing: [],
  /** The name of the metric that sums a trial up. */
  headline: undefined,
  /** What each `select_best` chose, and by metric, which way it took to be better. */
  choices: [],
  directions: new Map(),
  /** The keys of the trials that are switched off. */
  hidden: new Set(),
  filter: "",
  /** The trials that pass the filter. */
  matching: [],
  /** What the reader picked. */
  picked: { trial: null, run: null, step: null },
  sort: null,
};
const colours = new Map();

const fileOf = (step, name) => state.pieces.get(step.files[name]);
const metricsOf = (step) =>
  Object.entries(fileOf(step, "metrics.json") ?? {}).filter(([, it]) => typeof it === "number");

function statusOf(run, { status, error }) {
  if (status === "pending") return run.state === "running" ? "running" : "killed";
  // Older records have Ctrl-C as a failure.
  return status === "failed" && error === "interrupted" ? "interrupted" : status;
}

/** Until the reader picks one, it is the best of the first run that is shown. */
function pickedTrial() {
  const shown = shownTrials();
  const run = state.runs.find((run) => run.steps.some((step) => shown.includes(step.trial)));
  const ofRun = run ? trialsIn(run).filter((trial) => shown.includes(trial)) : [];
  return state.trials.find((it) => it.key === state.picked.trial) ?? bestOf(ofRun, run);
}

/** Until the reader picks one, it is the first, or that of the trials that are still shown. */
function pickedRun() {
  const narrowed = shownTrials().length < state.trials.length ? pickedTrial()?.run : null;
  return state.runs.find((run) => run.id === state.picked.run) ?? narrowed ?? state.runs[0];
}

const trialsIn = (run) => trialsAmong(run.steps);
const isModel = (step) => step.curves || step.settings.type === "train";

function trialsOf(run) {
  const [trials, owners] = [[], new Map()];
  // A point of a sweep that failed has left nothing, and is a trial like the others.
  const hasNumbers = (step) => step.curves || metricsOf(step).length;
  const measured = new Set(run.steps.filter(hasNumbers).map((step) => withoutPoint(step.name)));
  for (const step of run.steps) {
    const before = [...new Set(step.needs.map((name) => owners.get(name)).filter(Boolean))];
    // An `eval` belongs to its model, even if its data came from another trial.
    const used =
      before.length > 1
        ? before.filter((trial) => step.needs.includes(trial.head.name) && isModel(trial.head))
        : before;
    // `select_best` may keep the winner's files, and then stands for the winner.
    const winners = trialsAmong(candidatesOf(run, step)[0]?.steps ?? []);
    const original = step.curves && [...winners, ...before].find((trial) => trial.head.curves === step.curves);
    let trial = original || (!isModel(step) && used.length === 1 && used[0]);
    if (!trial && (isModel(step) || (!before.length && measured.has(withoutPoint(step.name))))) {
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

/** What a trial calls a setting or a metric of one of its steps: `NAME` for the first, and else `STEP.NAME`. */
function nameIn({ head }, step, name) {
  const point = head.name.slice(withoutPoint(head.name).length);
  return step.name === head.name ? name : `${step.name.replace(point, "")}.${name}`;
}

/** Gives a trial its settings, its metrics and its status. The metrics of its later steps come first. */
function describe(trial) {
  const { head, run, steps } = trial;
  const later = steps.slice(1);
  const named = (step, entries) => entries.map(([name, value]) => [nameIn(trial, step, name), value]);
  trial.settings = new Map(Object.entries({ ...head.inherited, ...head.settings }));
  trial.laterSettings = new Map(later.flatMap((step) => named(step, Object.entries(step.settings))));
  trial.metrics = new Map([...later, head].flatMap((step) => named(step, metricsOf(step))));
  const statuses = steps.map((step) => statusOf(run, step));
  trial.status = UNFINISHED.find((status) => statuses.includes(status)) ?? statuses[0];
  // A model that was trained was not skipped, whatever became of its score.
  if (trial.status === "skipped" && statuses[0] !== "skipped") trial.status = "incomplete";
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
  rankTrials();
  labelTrials(state.trials);
  findMatches();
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
    const chips = [trial.status, trial.wins.length ? "winner" : ""];
    trial.searched = [trial.label, trial.head.name, trial.run.id, trial.run.pipeline, ...chips, ...told]
      .join(" ")
      .replaceAll('"', "")
      .toLowerCase();
  }
}
