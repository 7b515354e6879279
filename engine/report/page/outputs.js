// The section with what the picked trial's steps made.

const MOST_OUTPUTS = 24;
let scatters = [];

function drawOutputs() {
  scatters.forEach((plot) => plot.destroy());
  const trial = pickedTrial();
  const steps = [...(trial?.steps ?? []), ...(pickedRun()?.steps.filter((step) => !step.trial) ?? [])];
  const withFiles = steps.filter((step) => Object.keys(step.files).length);
  const cards = withFiles.flatMap((step) => outputCards(step, trial?.colour ?? PALETTE[0])).slice(0, MOST_OUTPUTS);
  const whose = state.trials.length > 1 && trial && el("span.muted", {}, swatch(trial), trial.label);
  showSection("outputs", whose, cards.length ? el("div.outputs", {}, cards) : null);
  scatters = cards.flatMap((card) => card.draw?.() ?? []);
}

function outputCards(step, colour) {
  const isAlike = (other) => withoutPoint(other.name) === withoutPoint(step.name);
  const name = step.trial?.steps.filter(isAlike).length === 1 ? withoutPoint(step.name) : step.name;
  const card = (kind, title, note, ...body) => {
    const source = [name, step.settings.split, note].filter(Boolean).join(" · ");
    return el(`figure.card.${kind}`, {}, el("figcaption", {}, el("h3", {}, title), el("span.muted", {}, source)), body);
  };
  const residualCard = ({ name, count, true: truths, predicted }) => {
    const pairs = truths.map((truth, index) => [truth, predicted[index]]);
    const areas = [el("div.area"), el("div.area")];
    const note =
      pairs.length < count ? `${number(pairs.length)} of ${counted(count, "example")}` : counted(count, "example");
    const draw = () => [
      scatter(areas[0], pairs, ["true", "predicted"], (x) => x, colour),
      scatter(
        areas[1],
        pairs.map(([truth, guess]) => [guess, truth - guess]),
        ["predicted", "true − predicted"],
        () => 0,
        colour,
      ),
    ];
    return Object.assign(card("wide", `Residuals of ${name}`, note, el("div.pair", {}, areas)), { draw });
  };

  const [diagnosis, text] = [fileOf(step, "diagnosis.json"), fileOf(step, "generated.txt")];
  const cards = [];
  // A script may have written files of these names in a shape of its own.
  const attempt = (make) => {
    try {
      cards.push(...[make()].flat().filter(Boolean));
    } catch {
      cards.push(
        card(
          "fitted",
          "Not shown",
          null,
          el("p.note", {}, "A file of this step is not in the shape that eval writes."),
        ),
      );
    }
  };
  const confusion = diagnosis?.confusion_matrix ?? fileOf(step, "metrics.json")?.confusion_matrix;
  attempt(() => diagnosis?.masks && card("wide", "Masks", null, maskExamples(step, diagnosis.masks, confusion.labels)));
  const [classes, scrolling] = [confusion?.labels?.length, (table) => el("div.scroll", {}, table)];
  attempt(
    () => classes <= MOST_IN_MATRIX && card("fitted", "Confusion matrix", null, scrolling(confusionMatrix(confusion))),
  );
  attempt(
    () => classes > FEW_CLASSES && card("fitted", "Commonest mistakes", null, scrolling(commonestMistakes(confusion))),
  );
  attempt(() => diagnosis?.residuals?.map(residualCard));
  if (text != null) {
    const prompt = text.startsWith(step.settings.prompt ?? "") ? (step.settings.prompt ?? "") : "";
    cards.push(
      card("text", "Generated text", null, el("pre", {}, prompt && el("mark", {}, prompt), text.slice(prompt.length))),
    );
  }
  const pictures = Object.keys(step.files)
    .filter((name) => /\.(png|jpe?g)$/.test(name))
    .map((name) => picture(step, name));
  if (pictures.some(Boolean) && !diagnosis?.masks)
    cards.push(card("wide", "Pictures", null, el("div.gallery", {}, pictures)));
  if (Object.values(step.files).some((name) => !state.pieces.has(name))) {
    const advice =
      "The files of older runs are left out to keep this page small. Name this run in engine report to see them.";
    cards.push(card("fitted", "Left out", null, el("p.note", {}, advice)));
  }
  return cards;
}
