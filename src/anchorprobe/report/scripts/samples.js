// Filters, searches and pages the samples.
"use strict";
const PAGE = 20;
const filters = document.getElementById("filters");
const [previous, next] = document.querySelectorAll("#pages button");
const headings = [...document.querySelectorAll("#samples th")].map((heading) => heading.textContent);
let found = [];
let sought = [];

// A character without its case and marks. The collator knows those that Unicode does not take apart, such as ø and ł.
const collator = new Intl.Collator("en", { sensitivity: "base" });
const LETTERS = [..."abcdefghijklmnopqrstuvwxyz", "ss", "ae", "oe", "σ"];
const plainOf = new Map([["ı", "i"], ["’", "'"]]);
function plainCharacter(character) {
  if (!plainOf.has(character)) {
    const bare = character.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
    plainOf.set(character, LETTERS.find((letter) => collator.compare(letter, bare) === 0) ?? bare);
  }
  return plainOf.get(character);
}
const plain = (text) => text.replace(/[^ -~]/gu, plainCharacter).toLowerCase();

// Every second piece is marked, and so, in another way, is what the search has hit.
function marked(pieces) {
  const characters = pieces.map((piece) => [...piece].map((text) => ({ text, hit: false })));
  const owners = characters.flat().flatMap((character) => Array(plain(character.text).length).fill(character));
  const text = plain(pieces.join(""));
  for (const word of sought) {
    for (let at = text.indexOf(word); at >= 0; at = text.indexOf(word, at + 1)) {
      for (const character of owners.slice(at, at + word.length)) character.hit = true;
    }
  }
  return characters.map((own, number) => {
    const runs = [];
    for (const { text, hit } of own) {
      if (runs.length && (runs.at(-1).hit === hit || !plain(text))) runs.at(-1).text += text;
      else runs.push({ text, hit });
    }
    const nodes = runs.map(({ text, hit }) => (hit ? element("span", { className: "hit" }, text) : text));
    return element(number % 2 ? "mark" : "span", {}, ...nodes);
  });
}

function detail(sample) {
  const cut = sample.question.filter((_, number) => number % 2).flatMap((words) => [" ", element("mark", {}, words)]);
  const parts = [element("p", {}, "The knockout cuts attention to", ...cut), ...sampleChart(sample)];
  if (sample.passage) parts.push(element("p", { className: "soft" }, `Passage: ${sample.passage}`));
  return element("tr", { className: "detail" }, element("td", { colSpan: headings.length }, ...parts));
}

// Rounding must not hide on which side of the verdict a probability lies.
function percent(rounded, saysWrong) {
  return rounded === 50 ? `${saysWrong ? ">" : "≤"} 50%` : `${rounded}%`;
}

function row(sample) {
  const opener = element("button", { type: "button", className: "link", ariaExpanded: "false" }, ...marked(sample.question));
  const cells = [
    [opener], marked(sample.answer), marked([sample.gold]),
    models.get(sample.model), datasets.get(sample.dataset), sample.label, sample.verdict, sample.pathway, sample.echo,
    percent(sample.before[sample.layer], sample.verdict === "wrong"),
    percent(sample.after[sample.layer], (sample.verdict === "wrong") !== (sample.pathway === "Q")), sample.rests ?? "",
  ];
  const made = element("tr", {}, ...headings.map((heading, at) => {
    const cell = element("td", {}, ...[cells[at]].flat());
    cell.dataset.label = heading;
    return cell;
  }));
  opener.addEventListener("click", () => {
    const open = opener.ariaExpanded === "true";
    if (open) made.nextSibling.remove();
    else made.after(detail(sample));
    opener.ariaExpanded = String(!open);
  });
  return made;
}

// A button that is `disabled` would lose the keyboard's focus.
function show(start) {
  if (start < 0 || start >= Math.max(1, found.length)) return;
  const first = (view.first = start);
  const rows = found.slice(first, first + PAGE).map(row);
  document.getElementById("rows").replaceChildren(...rows);
  document.getElementById("count").textContent = rows.length ? `${first + 1}–${first + rows.length} of ${found.length}` : "No sample matches.";
  previous.ariaDisabled = String(first === 0);
  next.ariaDisabled = String(first + PAGE >= found.length);
  remember();
}

previous.addEventListener("click", () => show(view.first - PAGE));
next.addEventListener("click", () => show(view.first + PAGE));
unpack(data.samples).then((text) => {
  const samples = JSON.parse(text).flatMap(({ model, dataset, layer, rows }) =>
    rows.map(([question, answer, gold, right, flipped, saidRight, echo, before, after, rests, passage]) => ({
      model, dataset, layer, question, answer, gold, before, after, rests, passage,
      label: right ? "right" : "wrong",
      pathway: flipped ? "Q" : "A",
      verdict: saidRight ? "right" : "wrong",
      echo: echo ? "yes" : "no",
      text: [question.join(""), answer.join(""), gold].map(plain).join("\n"),
    })),
  );
  follow(filters, ({ search, ...chosen }, changed) => {
    const wanted = Object.entries(chosen).filter(([, value]) => value);
    sought = plain(search).split(/\s+/).filter(Boolean);
    found = samples.filter((one) => wanted.every(([name, value]) => one[name] === value) && sought.every((word) => one.text.includes(word)));
    show(changed || view.first >= found.length ? 0 : view.first);
  });
});
