// The list of trials, which is also the curves' legend.

function drawSidebar() {
  const [trials, headline, picked] = [matchingTrials(), state.headline, pickedTrial()];
  const choose = (isHidden) => () => {
    trials.forEach((trial) => (isHidden(trial) ? state.hidden.add(trial.key) : state.hidden.delete(trial.key)));
    drawSelection();
  };
  const isBehind = (trial) => trials.filter((other) => merit(other) > merit(trial)).length >= 5;
  document.body.classList.toggle("single", state.trials.length < 2);
  replace(
    byId("selection"),
    el("span.muted", {}, `${shownTrials().length} of ${state.trials.length} shown`),
    el("button.link", { onclick: choose(() => false) }, "All"),
    el("button.link", { onclick: choose(() => true) }, "None"),
    headline &&
      trials.length > 5 &&
      el("button.link", { onclick: choose(isBehind), title: `By ${headline}` }, "Best 5"),
  );
  replace(
    byId("trials"),
    trials.map((trial) => trialItem(trial, trial === picked)),
  );
}

function trialItem(trial, isPicked) {
  const toggle = (event) => {
    event.target.checked ? state.hidden.delete(trial.key) : state.hidden.add(trial.key);
    drawSelection();
  };
  const told = state.differing.filter(
    (name) => settingOf(trial, name) !== undefined && !trial.head.name.includes(`${name}=`),
  );
  const summary = told.map((name) => `${name.split(".").at(-1)} ${settingOf(trial, name)}`).join(" · ");
  const score = trial.metrics.get(state.headline);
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
      score === undefined ? statusChip(trial.status) : el("span.score", { title: state.headline }, number(score)),
      summary && el("span.summary", {}, summary),
    ),
  );
}

const statusChip = (status, text = status) => el("span.chip", { "data-status": status }, text);
