// Which trials are best: those that a `select_best` chose, and else those with the best score.

const LOWER_IS_BETTER = /(^|[._/])(loss|error|mae|mse|rmse|perplexity|bits)($|_(?!std))/;
const HIGHER_IS_BETTER = /(^|[._/])(accuracy|acc|auc|dice|f1|iou|precision|r2|recall)($|_(?!std))/;

/** 1 if more of a metric is better, -1 if less is, and 0 if neither a ranking nor its name tells. */
function direction(name) {
  const metric = name.split(".").at(-1);
  return state.directions.get(name) || Number(HIGHER_IS_BETTER.test(metric)) - Number(LOWER_IS_BETTER.test(metric));
}

/** The candidates of a step that ranks, from the best to the worst. One has several steps if folds are averaged. */
function candidatesOf(run, step) {
  const candidates = state.pieces.get(step.ranking)?.candidates;
  if (!candidates) return [];
  const [needs, byId] = [new Set(step.needs), new Map()];
  for (const need of run.steps.filter((it) => needs.has(it.name))) {
    byId.set(need.id, [...(byId.get(need.id) ?? []), need]);
  }
  return candidates.map(({ value, steps }) => ({ value, steps: steps.flatMap((id) => byId.get(id) ?? []) }));
}

const trialsAmong = (steps) => [...new Set(steps.map((step) => step.trial).filter(Boolean))];

/** What each `select_best` of a run chose. Its `metric` is named as among a trial's metrics. */
function choicesOf(run) {
  return run.steps.flatMap((step) => {
    const candidates = candidatesOf(run, step);
    if (!candidates.length) return [];
    const [{ metric, winner }, { minimize }] = [state.pieces.get(step.ranking), step.settings];
    const [scorer] = candidates[0].steps;
    const name = scorer?.trial ? nameIn(scorer.trial, scorer, metric) : metric;
    const fall = Math.sign(candidates[0].value - candidates.at(-1).value);
    const sign = minimize === undefined ? fall : minimize ? -1 : 1;
    return [{ run, step, candidates, metric: name, sign, settings: winner, winners: trialsAmong(candidates[0].steps) }];
  });
}

/** Finds the winners and the headline, and gives each trial the `standing` by which it is ranked. */
function rankTrials() {
  state.choices = state.runs.flatMap(choicesOf);
  state.directions = new Map(state.choices.map(({ metric, sign }) => [metric, sign]).reverse());
  const first = state.choices.find((choice) => choice.winners.length);
  state.headline = first?.metric ?? headlineMetric(metricsAmong(state.trials));
  for (const trial of state.trials) {
    trial.wins = state.choices.filter((choice) => choice.winners.includes(trial));
    trial.standing = { value: trial.metrics.get(state.headline) };
  }
  // Folds stand together, by their mean. The first choice has the last word.
  for (const { run, step, candidates } of state.choices.filter((it) => it.metric === state.headline).reverse()) {
    const needs = new Set(step.needs);
    trialsAmong(run.steps.filter((it) => needs.has(it.name))).forEach((trial) => (trial.standing = {}));
    for (const candidate of candidates.toReversed()) {
      trialsAmong(candidate.steps).forEach((trial) => (trial.standing = candidate));
    }
  }
}

const metricsAmong = (trials) => [...new Set(trials.flatMap((trial) => [...trial.metrics.keys()]))];

/** Of `metrics`, the one that best sums a trial up: a score of a later step, if there is one. */
function headlineMetric(metrics) {
  const names = metrics.filter(direction);
  const isLoss = (name) => name.endsWith("loss");
  return names.find((it) => it.includes(".") && !isLoss(it)) ?? names.find((it) => !isLoss(it)) ?? names[0];
}

/** Those of `items` that have a `value`, from the best by `metric` to the worst. */
function bestFirst(items, metric, value) {
  return items.filter((it) => value(it) != null).sort((a, b) => (value(b) - value(a)) * direction(metric));
}

/** The headline, unless none of `trials` has it. */
function metricOf(trials) {
  const metrics = metricsAmong(trials);
  return metrics.includes(state.headline) ? state.headline : headlineMetric(metrics);
}

/** Of one run's trials, its winner, or else the one with the best score. */
function bestOf(trials, run) {
  const winners = state.choices.filter((choice) => choice.run === run).flatMap((choice) => choice.winners);
  const metric = metricOf(trials);
  const [best] = bestFirst(trials, metric, (trial) => trial.metrics.get(metric));
  return winners.find((trial) => trials.includes(trial)) ?? best ?? trials[0];
}

/** The trials with the `count` best standings, and every winner. */
function leaders(trials, count) {
  const winnersFirst = trials.toSorted((a, b) => b.wins.length - a.wins.length);
  const standings = [...new Set(winnersFirst.map((trial) => trial.standing))];
  const best = bestFirst(standings, state.headline, (standing) => standing.value).slice(0, count);
  return trials.filter((trial) => trial.wins.length || best.includes(trial.standing));
}

const choiceText = ({ run, step, metric }) =>
  `Chosen by ${step.name}${state.runs.length > 1 ? ` in ${runLabel(run)}` : ""}, for its ${metric}`;

const winnerChip = (trial) =>
  trial.wins.length > 0 && el("span.chip.winner", { title: trial.wins.map(choiceText).join("\n") }, "winner");
