// The sentence view. It renders one page of sentences at a time, and inserts text only as text.
"use strict";

const PAGE_SIZE = 25;
const CLASS_NAMES = {
  i: "inflection",
  t: "typography",
  r: "reordering",
  m: "missing",
  e: "extra",
  l: "lexical",
};

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const hasSeveralSystems = data.systems.length > 1;
const allIndices = data.references[0].map((_, index) => index);
const overlapIndices = new Set(data.overlapIndices);
for (const system of data.systems) system.limitedIndices = new Set(system.limitedIndices);
let view;

function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const formatCount = (count) => count.toLocaleString("en");

// Search. In the data, a tab ends a word that no space follows.

const decodeText = (text) => text.replaceAll("\t", "").replaceAll("\u00a0", " ");
const punctuationPattern = new RegExp(`[${Object.keys(data.asciiPunctuation).join("")}]`, "g");
const normalizedTexts = new Map();

// The result has the length of `text`: lowercasing alone would lengthen İ.
function normalizeText(text) {
  return text
    .replace(punctuationPattern, (character) => data.asciiPunctuation[character])
    .replaceAll("İ", "i")
    .toLowerCase()
    .replaceAll("ς", "σ");
}

function containsQuery(texts, index, query) {
  if (!normalizedTexts.has(texts)) {
    normalizedTexts.set(texts, texts.map((text) => normalizeText(decodeText(text))));
  }
  return normalizedTexts.get(texts)[index].includes(query);
}

function findMatchOffsets(text, query) {
  const normalized = normalizeText(decodeText(text));
  const offsets = [];
  let offset = query ? normalized.indexOf(query) : -1;
  while (offset >= 0) {
    offsets.push(offset);
    offset = normalized.indexOf(query, offset + 1);
  }
  return offsets;
}

// Filtering and sorting

const getScore = (system, index) => data.direction * system.scores[index];
const getGain = (system, other, index) => getScore(system, index) - getScore(other, index);

function matchesFilter(system, index, filter) {
  if (filter === "limit") return system.limitedIndices.has(index);
  if (filter === "overlap") return overlapIndices.has(index);
  return !filter || (system.labels[index] + system.referenceLabels[index]).includes(filter);
}

function computeView() {
  const left = data.systems[getElement("left").value];
  const right = data.systems[getElement("right").value];
  const query = normalizeText(getElement("search").value.normalize("NFC").trim().replace(/\s+/g, " "));
  // A number finds the sentence with that number first, and then the text that contains it.
  const queryIndex = /^#?\d[\d,]*$/.test(query) ? Number(query.replace(/\D/g, "")) - 1 : -1;
  const filter = getElement("class").value;
  const columns = [data.source, ...data.references, left.texts, right.texts].filter(Boolean);
  const getSortKey = {
    test: (index) => index,
    left: (index) => getGain(right, left, index),
    right: (index) => getGain(left, right, index),
    worst: (index) => getScore(left, index) + getScore(right, index),
  }[getElement("order").value];
  const matchesQuery = (index) =>
    !query || index === queryIndex || columns.some((texts) => containsQuery(texts, index, query));
  const indices = allIndices
    .filter(matchesQuery)
    .filter((index) => matchesFilter(left, index, filter) || matchesFilter(right, index, filter))
    .sort((a, b) => (b === queryIndex) - (a === queryIndex) || getSortKey(a) - getSortKey(b));
  return { left, right, query, indices };
}

// Rendering

function renderWords(text, labels) {
  const matchOffsets = findMatchOffsets(text, view.query);
  const nodes = [];
  let offset = 0;
  [...text.matchAll(/([^ \t]+)( ?)/g)].forEach(([, form, space], wordIndex) => {
    const className = CLASS_NAMES[labels?.[wordIndex]];
    const isMatch = matchOffsets.some(
      (start) => start < offset + form.length && offset < start + view.query.length,
    );
    const word = decodeText(form);
    const node = className || isMatch ? createElement("span", className, word) : word;
    if (className) node.title = className;
    if (isMatch) node.classList.add("match");
    nodes.push(node, space);
    offset += form.length + space.length;
  });
  return nodes;
}

function renderLine(role, className, text, labels) {
  const content = createElement("span", "text", ...renderWords(text, labels));
  content.dir = "auto";
  return createElement("div", `line ${className}`, createElement("span", "role", role), content);
}

function renderSystem(system, index, other) {
  const score = `${data.metric} ${system.scores[index].toFixed(1)}`;
  const heading = createElement("div", "heading", createElement("span", "name", system.name), score);
  const gain = other ? getGain(system, other, index) : 0;
  if (gain > 0) {
    heading.append(createElement("span", "wins", `wins by ${gain < 0.1 ? "< 0.1" : gain.toFixed(1)}`));
  }
  if (system.limitedIndices.has(index)) {
    heading.append(createElement("span", "flag", "at the length limit"));
  }
  const node = createElement("div", "side", heading);
  // The reference is labelled against each system, since that is where missing words appear.
  if (system.labels) {
    node.append(renderLine("ref", "context", data.references[0][index], system.referenceLabels[index]));
  }
  node.append(renderLine("out", "output", system.texts[index], system.labels?.[index]));
  return node;
}

function renderOtherSystems(index) {
  const others = data.systems.filter((system) => system !== view.left && system !== view.right);
  if (!others.length) return [];
  const summary = createElement("summary", "", `Other systems (${others.length})`);
  const details = createElement("details", "", summary);
  const renderContent = () =>
    details.append(createElement("div", "sides", ...others.map((each) => renderSystem(each, index))));
  details.addEventListener("toggle", renderContent, { once: true });
  return [details];
}

function renderSentence(index) {
  const { left, right } = view;
  const node = createElement("article", "", createElement("span", "number", String(index + 1)));
  node.tabIndex = -1;
  if (overlapIndices.has(index)) node.append(createElement("span", "flag", "in the training data"));
  if (data.source) node.append(renderLine("src", "context", data.source[index]));
  data.references.forEach((texts, referenceIndex) => {
    const role = referenceIndex ? `ref ${referenceIndex + 1}` : "ref";
    if (referenceIndex || !left.labels) node.append(renderLine(role, "context", texts[index]));
  });
  const sides = [renderSystem(left, index, right)];
  if (left !== right) sides.push(renderSystem(right, index, left));
  node.append(createElement("div", "sides", ...sides), ...renderOtherSystems(index));
  return node;
}

function formatStatus() {
  const { left, right, indices } = view;
  const matches = `${formatCount(indices.length)} of ${formatCount(allIndices.length)} sentences.`;
  if (left === right || !indices.length) return matches;
  const [leftWins, rightWins, ties] = [1, -1, 0].map((sign) =>
    formatCount(indices.filter((index) => Math.sign(getGain(left, right, index)) === sign).length),
  );
  const wins = `${left.name} wins ${leftWins}, ${right.name} wins ${rightWins}, ties ${ties}`;
  return `${matches} By ${data.metric}: ${wins}.`;
}

// Returns the new sentences' elements.
function appendPage() {
  const start = getElement("list").children.length;
  const nodes = view.indices.slice(start, start + PAGE_SIZE).map(renderSentence);
  getElement("list").append(...nodes);
  const remainingCount = view.indices.length - start - nodes.length;
  getElement("more").hidden = getElement("remainder").hidden = !remainingCount;
  getElement("remainder").textContent = `The HTML file has ${formatCount(remainingCount)} more.`;
  return nodes;
}

function updateView() {
  view = computeView();
  getElement("status").textContent = formatStatus();
  getElement("list").replaceChildren();
  appendPage();
}

function expandTablesForPrinting() {
  const collapsed = [...document.querySelectorAll("details.item:not([open])")];
  const setOpen = (isOpen) => collapsed.forEach((node) => (node.open = isOpen));
  setOpen(true);
  addEventListener("afterprint", () => setOpen(false), { once: true });
}

for (const id of ["left", "right"]) {
  getElement(id).append(...data.systems.map((system, index) => new Option(system.name, index)));
}
getElement("right").value = hasSeveralSystems ? 1 : 0;
for (const node of document.querySelectorAll(".paired")) node.hidden = !hasSeveralSystems;
getElement("controls").addEventListener("input", updateView);
getElement("controls").addEventListener("submit", (event) => event.preventDefault());
getElement("more").addEventListener("click", () => appendPage()[0].focus());
addEventListener("beforeprint", expandTablesForPrinting);
updateView();
