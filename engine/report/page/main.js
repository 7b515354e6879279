// Starting the page, redrawing it, and keeping up with a server.

const POLL_MS = 2000;

/** Redraws without losing the keyboard's place. */
function keepingFocus(draw) {
  const id = document.activeElement?.id;
  draw();
  if (id) byId(id)?.focus({ preventScroll: true });
}

/** Picks a trial. What is under the pointer stays there, however the sections above it change. */
function pick(trial) {
  const section = document.querySelector("section:hover");
  const top = section?.getBoundingClientRect().top;
  const open = withoutPoint(state.picked.step ?? "");
  const step = [...trial.steps, ...trial.run.steps].find((it) => withoutPoint(it.name) === open);
  state.picked = { trial: trial.key, run: trial.run.id, step: step?.name };
  drawPicked();
  if (section) scrollBy(0, section.getBoundingClientRect().top - top);
}

function drawPicked() {
  keepingFocus(() => [drawSidebar, drawPipeline, drawResults, drawOutputs, drawDifferences].forEach((draw) => draw()));
  drawHeader();
}

function drawSelection() {
  drawPicked();
  keepingFocus(drawCurves);
  drawHeader();
}

function drawHeader() {
  const pipelines = [...new Set(state.runs.map((run) => run.pipeline))];
  const title = pipelines.length > 2 ? counted(pipelines.length, "pipeline") : pipelines.join(", ");
  document.title = title ? `${title} · engine report` : "engine report";
  byId("title").textContent = title || "engine report";
  byId("subtitle").textContent = state.runs.length === 1 ? runLabel(state.runs[0]) : counted(state.runs.length, "run");
  byId("empty").hidden = state.runs.length > 0;
  const link = (section) => el("a", { href: `#${section.id}` }, section.dataset.title);
  replace(byId("contents"), [...document.querySelectorAll("section:not([hidden])")].map(link));
}

function absorb({ runs, pieces }) {
  Object.entries(pieces).forEach(([name, piece]) => state.pieces.set(name, piece));
  if (runs) {
    state.runs = runs;
    findTrials();
    drawSelection();
  } else if (Object.keys(pieces).length) {
    keepingFocus(drawCharts);
  }
}

async function follow(version) {
  let isPressed = false;
  addEventListener("pointerdown", (event) => (isPressed = event.button === 0 && event.target.tagName !== "SELECT"));
  ["pointerup", "pointercancel", "blur"].forEach((name) => addEventListener(name, () => (isPressed = false)));
  replace(byId("connection"), statusChip("running", "live"));
  for (;;) {
    await new Promise((resume) => setTimeout(resume, POLL_MS));
    if (document.hidden) continue;
    const changes = await fetch(`changes?since=${version}`)
      .then((answer) => answer.json())
      .catch(() => null);
    replace(byId("connection"), changes ? statusChip("running", "live") : statusChip("failed", "offline"));
    // Redrawing would cut a drag short. The same changes come again.
    if (!changes || isPressed) continue;
    absorb(changes);
    version = changes.version;
  }
}

function start() {
  const root = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const setDark = (isDark) => (root.dataset.theme = isDark ? "dark" : "light");
  setDark(prefersDark.matches);
  prefersDark.onchange = () => (setDark(prefersDark.matches), drawSelection());
  byId("theme").onclick = () => (setDark(root.dataset.theme !== "dark"), drawSelection());
  byId("filter").oninput = (event) => {
    state.filter = event.target.value;
    findMatches();
    drawSelection();
  };
  const data = JSON.parse(byId("data").textContent);
  absorb(data);

  const main = document.querySelector("main");
  let width = main.clientWidth;
  const fit = () => main.clientWidth !== width && ((width = main.clientWidth), drawCharts(), drawOutputs());
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(main);
  addEventListener("beforeprint", () =>
    document.querySelectorAll(".chart").forEach((card) => card.querySelector("canvas") ?? card.draw()),
  );
  if (data.served) follow(data.version);
}

start();
