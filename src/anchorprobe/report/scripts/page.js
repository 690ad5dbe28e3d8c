// What the page's parts share, and its links, downloads and history. Text is only ever added as text nodes.
"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const models = new Map(data.models);
const datasets = new Map(data.datasets);

function unpack(packed) {
  const text = atob(packed);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}

function element(name, properties, ...children) {
  const made = Object.assign(document.createElement(name), properties);
  made.append(...children);
  return made;
}

function download(name, text) {
  // The byte order mark lets a spreadsheet read the text as UTF-8.
  const file = new Blob(["\ufeff", text], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: name.split("/").pop() }).click();
}

// What the reader has chosen and opened lies in the browser's history, so that it outlasts Back and a reload.
const view = { forms: {}, open: null, first: 0, ...history.state };
const folds = [...document.querySelectorAll("details")];
let saving;
function remember() {
  // Browsers limit how often a page may write there.
  saving ??= setTimeout(() => {
    saving = null;
    history.replaceState({ ...view, open: folds.map((fold) => fold.open) }, "");
  });
}

// Calls `update` with the form's values, now and whenever they change.
function follow(form, update) {
  for (const [name, value] of Object.entries(view.forms[form.id] ?? {})) {
    const field = form.elements[name]; // a page that was made anew may lack the field, or the option
    if (field && (!field.options || [...field.options].some((option) => option.value === value))) field.value = value;
  }
  let shown;
  const refresh = (event) => {
    const chosen = (view.forms[form.id] = Object.fromEntries(new FormData(form)));
    if (shown !== (shown = JSON.stringify(chosen))) update(chosen, Boolean(event));
    remember();
  };
  form.addEventListener("input", refresh);
  form.addEventListener("change", refresh);
  form.addEventListener("submit", (event) => event.preventDefault());
  refresh();
}

// Scrolling is left to the browser, which first notes the place that Back returns to.
function unfold(hash) {
  const fold = document.getElementById(hash.slice(1))?.closest("details");
  if (fold) fold.open = true;
}

if (view.open?.length === folds.length) folds.forEach((fold, at) => (fold.open = view.open[at]));
else unfold(location.hash);
addEventListener("hashchange", () => {
  unfold(location.hash);
  remember();
});
document.addEventListener("toggle", remember, true);
document.addEventListener("click", async ({ target }) => {
  const control = target.closest("a, button");
  if (control?.hash) unfold(control.hash);
  if (control?.dataset.table) download(control.dataset.table, await unpack(data.tables[control.dataset.table]));
});

let opened = [];
addEventListener("beforeprint", () => {
  opened = folds.filter((fold) => !fold.open);
  for (const fold of opened) fold.open = true;
});
addEventListener("afterprint", () => opened.forEach((fold) => (fold.open = false)));
