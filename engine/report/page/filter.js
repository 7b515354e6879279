// The trials that the reader's filter leaves.

/** A setting's value as it is compared: `1e-3` is `0.001`, `[64, 32]` is `[64,32]`, and `[64]` is `64`. */
function comparable(value) {
  const text = setting(value).toLowerCase().replace(/[\s"]/g, "").replace(/^\[([^,]+)\]$/, "$1");
  const isFraction = !/^-?\d*$/.test(text) && Number.isFinite(Number(text));
  return isFraction ? String(Number(text)) : text;
}

/** All that a filter can name. A point has its settings as the sweep wrote them, such as a file's name. */
function searchableSettings({ settings, laterSettings, head, status }) {
  const axes = pointOf(head.name).map((it) => /^([^=]*)=?(.*)$/s.exec(it).slice(1));
  const entries = [["status", status], ...laterSettings, ...settings, ...axes];
  // A part is named by its type, as in `optimizer=adamw`.
  const parts = entries.filter(([name]) => name.endsWith(".type")).map(([name, type]) => [name.slice(0, -5), type]);
  const values = new Map();
  for (const [name, value] of [...entries, ...parts]) {
    values.set(name.toLowerCase(), [...(values.get(name.toLowerCase()) ?? []), comparable(value)]);
  }
  return values;
}

/** The settings that `name` means: the one of that name, or those that end in it, and of these any that differ. */
function settingsNamed(name) {
  const all = state.trials.map((trial) => (trial.searchable ??= searchableSettings(trial)));
  if (all.some((settings) => settings.has(name))) return [name];
  const known = new Set(all.flatMap((settings) => [...settings.keys()].filter((it) => it.endsWith(`.${name}`))));
  const differ = (it) => new Set(all.filter((of) => of.has(it)).map((of) => of.get(it).at(-1))).size > 1;
  return [...known].some(differ) ? [...known].filter(differ) : [...known];
}

/** `NAME=VALUE` asks for that very value. Any other word may stand anywhere in what a trial is called. */
function testOf(word) {
  const [, name, value] = /^([^=[]+)=(.*?),?$/.exec(word) ?? [];
  if (!name) return (trial) => trial.searched.includes(word.replaceAll('"', ""));
  const [names, wanted] = [settingsNamed(name), comparable(value)];
  const valuesOf = (trial) => names.flatMap((it) => trial.searchable.get(it) ?? (value ? ["none"] : []));
  // A run may be named after a setting, too.
  const isInName = (trial) => trial.run.name?.toLowerCase().split(/[\s,]+/).includes(word);
  return (trial) => isInName(trial) || valuesOf(trial).some((it) => !value || it === wanted);
}

function findMatches() {
  const text = state.filter.toLowerCase().replace(/\s*=\s*/g, "=");
  const words = text.match(/(?:"[^"]*"|\[[^\]]*\]|,(?![\w.]+=)|[^\s,])+/g) ?? [];
  const tests = words.map(testOf);
  state.matching = state.trials.filter((trial) => tests.every((test) => test(trial)));
}

const shownTrials = () => state.matching.filter((trial) => !state.hidden.has(trial.key));
