// Building elements. Strings only ever become text nodes or attribute values, so users' text stays text.

const byId = (id) => document.getElementById(id);

/** Sets attributes, `on…` listeners and `style` properties. What is null or false is left out. */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach(([key, it]) => node.style.setProperty(key, it));
    else node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

/** `el("td.number", {title}, children)`. */
function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = fill(document.createElement(tag), attributes, children);
  if (classes.length) node.classList.add(...classes);
  return node;
}

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function replace(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

/** Fills a section under its heading, or hides it if `body` is null. Its scrolled parts stay scrolled. */
function showSection(id, controls, body) {
  const section = byId(id);
  const scrolled = [...section.querySelectorAll(".scroll")].map((it) => [it.scrollLeft, it.scrollTop]);
  section.hidden = !body;
  replace(section, body && [el("div.heading", {}, el("h2", {}, section.dataset.title), controls), body]);
  section.querySelectorAll(".scroll").forEach((it, index) => scrolled[index] && it.scrollTo(...scrolled[index]));
}

const swatch = (trial) => el("span.swatch", { style: { background: trial.colour } });

/** A dotted name that may wrap after its dots. */
const dotted = (name) => name.split(/(?<=\.)/).map((part) => [part, el("wbr")]);

const cssValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

/** Shows `content` beside a point of the window, on the side that has room. */
function showTooltip(x, y, ...content) {
  const tip = replace(byId("tooltip"), content);
  tip.hidden = false;
  const left = x + 18 + tip.offsetWidth > innerWidth - 16 ? x - 18 - tip.offsetWidth : x + 18;
  const top = Math.min(y - 12, innerHeight - tip.offsetHeight - 8);
  tip.style.transform = `translate(${Math.max(4, left)}px, ${Math.max(4, top)}px)`;
}

function hideTooltip() {
  byId("tooltip").hidden = true;
}
