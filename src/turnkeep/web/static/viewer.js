// Every page works without this script. It adds live updates, paging in place, the theme switch and keys.
"use strict";

const POLL_MS = 600;
const RETRY_MS = 3000;
const root = document.documentElement;
const find = (selector, within = document) => within.querySelector(selector);
const findAll = (selector, within = document) => [...within.querySelectorAll(selector)];
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const parse = (html) => new DOMParser().parseFromString(html, "text/html");

// Before the first paint, so that the other theme never flashes.
root.dataset.theme = localStorage.getItem("turnkeep-theme") ?? "";

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem("turnkeep-theme", root.dataset.theme);
}

async function get(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response;
}

// Polling holds no connection open, so any number of tabs can follow sessions at once.
async function repeat(step, milliseconds) {
  const offline = find(".offline");
  for (;;) {
    await sleep(milliseconds);
    if (document.hidden) continue;
    try {
      await step();
      if (offline) offline.hidden = true;
    } catch {
      if (offline) offline.hidden = false;
      await sleep(RETRY_MS);
    }
  }
}

// The transcript

const sources = new WeakMap(); // each card's HTML as it came, to tell whether it has changed
const toggled = new WeakSet(); // what the reader folded or unfolded
const isAtEnd = () => root.scrollHeight - innerHeight - scrollY < 120;
const scrollToEnd = () => scrollTo(0, root.scrollHeight);

function remember(cards) {
  for (const card of cards) sources.set(card, card.outerHTML);
  return cards;
}

function keepFolds(old, card) {
  const folds = findAll("details", card);
  findAll("details", old).forEach((fold, index) => {
    if (!toggled.has(fold) || !folds[index]) return;
    folds[index].open = fold.open;
    toggled.add(folds[index]);
  });
}

function replaceCards(transcript, after, cards) {
  const ids = new Set(cards.map((card) => card.id));
  for (const old of [...transcript.children]) {
    if (Number(old.id.slice(1)) > after && !ids.has(old.id)) old.remove();
  }
  for (const card of cards) {
    const old = find(`:scope > #${card.id}`, transcript);
    if (!old) {
      transcript.append(card);
    } else if (sources.get(old) !== sources.get(card)) {
      keepFolds(old, card);
      old.replaceWith(card);
    }
  }
}

async function takeNews(transcript) {
  if (!transcript.dataset.news) return;
  const response = await get(transcript.dataset.news);
  if (response.status === 204) return;
  const news = await response.json();
  if (news.reload) return location.replace(news.reload);
  const follows = isAtEnd();
  replaceCards(transcript, news.after, remember([...parse(news.html).body.children]));
  transcript.dataset.news = news.next;
  find(".live").hidden = !news.hasWriter;
  if (transcript.children.length) find(".no-messages")?.remove();
  if (follows) scrollToEnd();
}

async function loadPage(link) {
  const transcript = find(".transcript");
  const pager = link.closest(".pager");
  if (pager.ariaBusy) return;
  pager.ariaBusy = "true";
  const page = parse(await (await get(link.href)).text());
  const incoming = find(".transcript", page);
  const cards = remember([...incoming.children]);
  const landmark = link.rel === "prev" ? transcript.firstElementChild : transcript;
  const top = landmark.getBoundingClientRect().top;
  if (link.rel === "prev") {
    transcript.prepend(...cards);
  } else {
    transcript.append(...cards);
    if (incoming.dataset.news) transcript.dataset.news = incoming.dataset.news;
  }
  pager.replaceWith(page.getElementById(pager.id));
  scrollBy(0, landmark.getBoundingClientRect().top - top);
  focus(link.rel === "prev" ? landmark : cards[0]);
}

function startTranscript(transcript) {
  remember([...transcript.children]);
  const chosen = find(".chosen");
  if (chosen && !location.hash) chosen.scrollIntoView();
  else if ("opensAtEnd" in transcript.dataset && !location.hash) scrollToEnd();
  repeat(() => takeNews(transcript), POLL_MS);
}

// The list of sessions

async function refreshList() {
  const response = await get(find("[data-changes]").dataset.changes);
  if (response.status === 204) return;
  const page = parse(await (await get(location.href)).text());
  const focused = document.activeElement.closest("a")?.getAttribute("href");
  if (!find(".filters")) return find(".columns").replaceWith(find(".columns", page));
  for (const part of ["[data-changes]", ".sidebar nav"]) find(part)?.replaceWith(find(part, page) ?? "");
  findAll("a").find((link) => link.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

// Keys

function focus(element) {
  if (element && !element.matches("a")) element.tabIndex = -1;
  element?.focus({ preventScroll: true });
}

function step(by) {
  const stops = findAll(".message, a.row, .item");
  const at = stops.indexOf(document.activeElement.closest(".message, a.row, .item"));
  const next = at < 0 ? stops.find((stop) => stop.getBoundingClientRect().top > 0) : stops[at + by];
  focus(next);
  next?.scrollIntoView({ block: next.matches("a") ? "nearest" : "start" });
}

function foldAll() {
  const folds = findAll(".call, .aside");
  const open = folds.some((fold) => !fold.open);
  for (const fold of folds) {
    fold.open = open;
    toggled.add(fold);
  }
}

const KEYS = {
  "/": () => find("[type=search]").select(),
  j: () => step(1),
  k: () => step(-1),
  o: foldAll,
  t: switchTheme,
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key]();
  }
});

addEventListener("click", (event) => {
  const summary = event.target.closest("summary");
  if (summary) toggled.add(summary.parentElement);
  if (event.target.closest(".theme")) switchTheme();
  const link = event.target.closest(".pager a[rel]");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    loadPage(link).catch(() => location.assign(link.href));
  }
});

addEventListener("DOMContentLoaded", () => {
  if (matchMedia("(max-width: 860px)").matches) find("details.sidebar")?.removeAttribute("open");
  if (find(".transcript")) startTranscript(find(".transcript"));
  if (find("[data-changes]")) repeat(refreshList, 3 * POLL_MS);
});
