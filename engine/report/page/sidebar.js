// The list of trials, which is also the curves' legend.

function drawSidebar() {
  const [trials, headline, picked] = [state.matching, state.headline, pickedTrial()];
  const choose = (isHidden) => () => {
    trials.forEach((trial) => (isHidden(trial) ? state.hidden.add(trial.key) : state.hidden.delete(trial.key)));
    drawSelection();
  };
  const best = headline && trials.length > 5 && leaders(trials, 5);
  const measured = new Set(state.trials.filter((trial) => trial.metrics.has(headline)).map((trial) => trial.run));
  document.body.classList.toggle("single", state.trials.length < 2);
  replace(
    byId("selection"),
    el("span.muted", {}, `${shownTrials().length} of ${state.trials.length} shown`),
    el("button.link", { onclick: choose(() => false) }, "All"),
    el("button.link", { onclick: choose(() => true) }, "None"),
    best && el("button.link", { onclick: choose((trial) => !best.includes(trial)), title: `By ${headline}` }, "Best 5"),
    headline && el("span.muted.headline", {}, headline),
  );
  replace(
    byId("trials"),
    trials.map((trial) => trialItem(trial, trial === picked, measured.has(trial.run))),
  );
}

function trialItem(trial, isPicked, hasHeadline) {
  const toggle = (event) => {
    event.target.checked ? state.hidden.delete(trial.key) : state.hidden.add(trial.key);
    drawSelection();
  };
  const told = state.differing.filter(
    (name) => settingOf(trial, name) !== undefined && !trial.head.name.includes(`${name}=`),
  );
  const score = trial.metrics.get(state.headline);
  // A run that is not measured by the headline still has a score of its own.
  const own = !hasHeadline && metricOf([trial]);
  const summary = [
    ...(own ? [`${own} ${number(trial.metrics.get(own))}`] : []),
    ...told.map((name) => `${name.split(".").at(-1)} ${settingOf(trial, name)}`),
  ].join(" · ");
  return el(
    "li",
    { class: isPicked && "picked", onmouseenter: () => highlight(trial), onmouseleave: () => highlight(null) },
    el("input", {
      type: "checkbox",
      checked: !state.hidden.has(trial.key),
      onchange: toggle,
      id: `show ${trial.key}`,
      "aria-label": `Show ${trial.label}`,
      style: { "--colour": trial.colour },
    }),
    el(
      "button",
      { onclick: () => pick(trial), title: `${trial.run.id}/${trial.head.name}\n${summary}`, id: `pick ${trial.key}` },
      el("span.name", {}, trial.label),
      el(
        "span.standing",
        {},
        score !== undefined && el("span.score", { title: state.headline }, number(score)),
        (score === undefined || !["ran", "cached"].includes(trial.status)) && statusChip(trial.status),
        winnerChip(trial),
      ),
      summary && el("span.summary", {}, summary),
    ),
  );
}

const statusChip = (status, text = status) => el("span.chip", { "data-status": status }, text);
