// Filters and pages the samples. Text is only ever appended as text nodes.
"use strict";
const PAGE = 50;
const form = document.getElementById("filters");
const [previous, next] = document.querySelectorAll("#pages button");
const title = (field, name) => [...form.elements[field].options].find((option) => option.value === name).text;
const samples = JSON.parse(document.getElementById("data").textContent).flatMap(({ model, dataset, rows }) =>
  rows.map(([question, answer, gold, right, flipped, saidRight, before, after, echo, rests, passage]) => ({
    model, dataset, question, answer, gold, before, after, rests, passage,
    label: right ? "right" : "wrong",
    pathway: flipped ? "Q" : "A",
    verdict: saidRight ? "right" : "wrong",
    echo: echo ? "yes" : "no",
    text: [question.join(""), answer.join(""), gold].join("\n").toLowerCase(),
  })),
);
let found = samples;
let first = 0;

function cell(pieces) {
  const td = document.createElement("td");
  [pieces].flat().forEach((piece, index) => {
    (index % 2 ? td.appendChild(document.createElement("mark")) : td).append(piece);
  });
  return td;
}

function passageCell(passage) {
  const td = document.createElement("td");
  if (passage) {
    const details = td.appendChild(document.createElement("details"));
    details.appendChild(document.createElement("summary")).append("Read");
    details.append(passage);
  }
  return td;
}

function show() {
  const rows = found.slice(first, first + PAGE).map((s) => {
    const tr = document.createElement("tr");
    const run = `${title("model", s.model)}, ${title("dataset", s.dataset)}`;
    tr.append(...[run, s.question, s.answer, s.gold, s.label, s.pathway, s.before.toFixed(2), s.after.toFixed(2)].map(cell));
    if (form.elements.rests) tr.append(cell(s.rests ? title("rests", s.rests) : ""), passageCell(s.passage));
    return tr;
  });
  document.getElementById("rows").replaceChildren(...rows);
  document.getElementById("count").textContent = rows.length
    ? `${first + 1}–${first + rows.length} of ${found.length}`
    : "No sample matches.";
  previous.disabled = first === 0;
  next.disabled = first + PAGE >= found.length;
}

function filter() {
  const { search, ...chosen } = Object.fromEntries(new FormData(form));
  const wanted = Object.entries(chosen).filter(([, value]) => value);
  const words = search.toLowerCase().split(/\s+/);
  found = samples.filter((s) => wanted.every(([key, value]) => s[key] === value) && words.every((word) => s.text.includes(word)));
  first = 0;
  show();
}

form.addEventListener("input", filter);
form.addEventListener("change", filter);
form.addEventListener("submit", (event) => event.preventDefault());
previous.addEventListener("click", () => { first -= PAGE; show(); });
next.addEventListener("click", () => { first += PAGE; show(); });
filter();
