// What the page's parts share, and its links, downloads and enlarged figures. Text is only ever added as text nodes.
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

// After Back, a browser fills in the form again without an event, around the time of `pageshow`.
function follow(form, update) {
  let shown;
  const refresh = () => {
    const chosen = Object.fromEntries(new FormData(form));
    if (shown !== (shown = JSON.stringify(chosen))) update(chosen);
  };
  form.addEventListener("input", refresh);
  form.addEventListener("change", refresh);
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("pageshow", () => setTimeout(refresh));
  refresh();
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  const folded = target?.closest("details");
  if (folded) {
    folded.open = true;
    target.scrollIntoView();
  }
}

async function download(name) {
  // The byte order mark lets a spreadsheet read the text as UTF-8.
  const file = new Blob(["\ufeff", await unpack(data.tables[name])], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: name.split("/").pop() }).click();
}

// An enlarged figure is a step in the browser's history, so that Back closes it.
const enlarged = document.getElementById("enlarged");
enlarged.addEventListener("click", () => enlarged.close());
enlarged.addEventListener("close", () => history.state?.enlarged && history.back());
addEventListener("popstate", () => enlarged.close());
document.addEventListener("click", ({ target }) => {
  const control = target.closest("a, button");
  if (control?.dataset.table) download(control.dataset.table);
  if (control?.hash) reveal(control.hash);
  if (control?.matches(".enlarge")) {
    const { src, alt } = control.firstElementChild;
    Object.assign(enlarged.lastElementChild, { src, alt });
    history.pushState({ ...history.state, enlarged: true }, "");
    enlarged.showModal();
  }
});
reveal(location.hash);

let opened = [];
addEventListener("beforeprint", () => {
  opened = [...document.querySelectorAll("details:not([open])")];
  for (const folded of opened) folded.open = true;
});
addEventListener("afterprint", () => opened.forEach((folded) => (folded.open = false)));
