// Every page works without this script. It adds live updates, paging in place, marks, the theme and keys.
"use strict";

const LIST_POLL_MS = 1800;
const LIVE_PAUSE_MS = 100;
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

async function repeat(step, milliseconds) {
  const offline = find(".offline");
  for (;;) {
    await sleep(milliseconds);
    if (document.hidden) continue;
    try {
      await step();
      offline.hidden = true;
    } catch {
      offline.hidden = false;
      await sleep(RETRY_MS);
    }
  }
}

// The transcript

const sources = new WeakMap(); // each card's HTML as it came, to tell whether it has changed
const folds = new Map(Object.entries(history.state?.folds ?? {})); // what the reader folded or unfolded
const address = new URL(location.href);
const numberOf = (card) => Number(card.id.slice(1));
const isAtEnd = () => root.scrollHeight - innerHeight - scrollY < 120;
const scrollToEnd = () => scrollTo(0, root.scrollHeight);
const firstInView = () => findAll(".message").find((card) => card.getBoundingClientRect().bottom > 130);
let isFollowing = false;
let pagesLoaded = 0;

function nameOf(fold) {
  const card = fold.closest(".message");
  return card && `${card.id}.${findAll("details", card).indexOf(fold)}`;
}

function setFold(fold, open) {
  if (nameOf(fold)) folds.set(nameOf(fold), open);
  history.replaceState({ ...history.state, folds: Object.fromEntries(folds) }, "");
}

function prepare(cards) {
  for (const card of cards) {
    sources.set(card, card.outerHTML);
    for (const fold of findAll("details", card)) fold.open = folds.get(nameOf(fold)) ?? fold.open;
    for (const chosen of card.matches(".chosen") ? [card] : findAll(".chosen .result", card)) markMatches(chosen);
  }
  return cards;
}

// A match may run through several elements, as in highlighted code.
function markMatches(within) {
  const wanted = (address.searchParams.get("mark") ?? "").split("\n").filter((text) => text.trim());
  if (!wanted.length) return;
  const literal = (text) => text.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "[\\s*_`]+");
  const pattern = new RegExp(wanted.map(literal).join("|"), "gi");
  const walker = document.createTreeWalker(within, NodeFilter.SHOW_TEXT);
  const nodes = [];
  while (walker.nextNode()) {
    if (!walker.currentNode.parentElement.closest("header, summary, .handles")) nodes.push(walker.currentNode);
  }
  const matches = [...nodes.map((node) => node.data).join("").matchAll(pattern)].slice(0, 500);
  let end = nodes.reduce((length, node) => length + node.length, 0);
  for (const node of nodes.reverse()) {
    const start = end - node.length;
    for (const match of matches.toReversed()) {
      const [from, to] = [Math.max(match.index, start), Math.min(match.index + match[0].length, end)];
      if (from >= to) continue;
      const range = new Range();
      range.setStart(node, from - start);
      range.setEnd(node, to - start);
      range.surroundContents(document.createElement("mark"));
    }
    end = start;
  }
}

function replaceCards(transcript, start, cards) {
  const ids = new Set(cards.map((card) => card.id));
  for (const old of [...transcript.children]) {
    if (numberOf(old) >= start && !ids.has(old.id)) old.remove();
  }
  for (const card of cards) {
    const old = find(`:scope > #${card.id}`, transcript);
    if (!old) {
      transcript.insertBefore(card, [...transcript.children].find((one) => numberOf(one) > numberOf(card)) ?? null);
    } else if (sources.get(old) !== sources.get(card)) {
      const offsets = findAll("pre", old).map((block) => block.scrollTop);
      old.replaceWith(card);
      findAll("pre", card).forEach((block, index) => (block.scrollTop = offsets[index] ?? 0));
    }
  }
}

async function takeChanges(transcript) {
  const { live, cursor, first, last, writer } = transcript.dataset;
  const open = find(".call:is(.pending, .waiting, .running)", transcript)?.closest(".message");
  const known = new URLSearchParams({ cursor, first, last, writer, open: open ? numberOf(open) : "" });
  const loaded = pagesLoaded;
  const changes = await (await get(`${live}&${known}`)).json();
  if (changes.reload) {
    notePlace();
    location.reload();
    return sleep(RETRY_MS);
  }
  if (loaded !== pagesLoaded) return; // the answer is for fewer cards than the page now has
  if (changes.start) replaceCards(transcript, changes.start, prepare([...parse(changes.cards).body.children]));
  if (changes.status !== undefined) find(".status").replaceChildren(...parse(changes.status).body.childNodes);
  Object.assign(transcript.dataset, { cursor: changes.cursor, writer: Number(changes.hasWriter) });
  if (transcript.children.length) find(".no-messages")?.remove();
}

async function loadPage(link) {
  const transcript = find(".transcript");
  const pager = link.closest(".pager");
  if (pager.ariaBusy) return;
  pager.ariaBusy = "true";
  const { cursor } = transcript.dataset;
  const page = parse(await (await get(link.href)).text());
  const incoming = find(".transcript", page);
  const cards = prepare([...incoming.children]);
  const [isEarlier, edge] = link.rel === "prev" ? [true, "first"] : [false, "last"];
  const landmark = isEarlier ? transcript.firstElementChild : transcript;
  const top = landmark.getBoundingClientRect().top;
  isFollowing = false;
  pagesLoaded += 1;
  transcript[isEarlier ? "prepend" : "append"](...cards);
  Object.assign(transcript.dataset, { cursor, [edge]: incoming.dataset[edge] });
  pager.replaceWith(page.getElementById(pager.id));
  scrollBy(0, landmark.getBoundingClientRect().top - top);
  focus(isEarlier ? landmark : cards[0]);
  notePlace();
}

// The address holds the message at the top of the window, unless the reader is at the end.
function notePlace() {
  const card = isFollowing ? null : firstInView();
  for (const name of ["place", "before", "after"]) address.searchParams.delete(name);
  const shown = isFollowing && address.searchParams.has("at") ? firstInView() : card;
  if (shown) address.searchParams.set("place", numberOf(shown));
  address.hash = "";
  const state = { ...history.state, top: shown?.getBoundingClientRect().top, isFollowing };
  history.replaceState(state, "", address);
}

function goToPlace(transcript) {
  const place = Number(address.searchParams.get("place"));
  const match = find(".transcript mark");
  isFollowing = history.state?.isFollowing ?? ("opensAtEnd" in transcript.dataset && !location.hash);
  if (isFollowing) return scrollToEnd();
  if (place) {
    const card = findAll(".message").find((one) => numberOf(one) >= place);
    return card && scrollBy(0, card.getBoundingClientRect().top - (history.state?.top ?? 110));
  }
  if (!match) return location.hash || find(".chosen")?.scrollIntoView();
  for (let fold = match.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  address.hash = "";
  history.replaceState(history.state, "", address);
  const show = () => match.scrollIntoView({ block: "center" });
  show();
  addEventListener("load", () => requestAnimationFrame(show)); // images above it have their size by then
}

function startTranscript(transcript) {
  history.scrollRestoration = "manual";
  prepare([...transcript.children]);
  goToPlace(transcript);
  let [noting, lastY] = [null, scrollY];
  isFollowing ||= isAtEnd() && !transcript.dataset.last && !find(".chosen");
  addEventListener("scroll", () => {
    // Growth below the window moves nothing, so only a move upwards stops the following.
    isFollowing = !transcript.dataset.last && (isAtEnd() || (isFollowing && scrollY >= lastY));
    lastY = scrollY;
    clearTimeout(noting);
    noting = setTimeout(notePlace, 150);
  });
  let height = transcript.offsetHeight;
  new ResizeObserver(() => {
    if (isFollowing && transcript.offsetHeight > height) scrollToEnd();
    height = transcript.offsetHeight;
  }).observe(transcript);
  repeat(() => takeChanges(transcript), LIVE_PAUSE_MS);
}

// The list of sessions

async function refreshList() {
  const response = await get(find("[data-changes]").dataset.changes);
  if (response.status === 204) return;
  const page = parse(await (await get(location.href)).text());
  const focused = document.activeElement.closest("a")?.getAttribute("href");
  if (!find(".filters") || !find(".filters", page)) return find(".columns").replaceWith(find(".columns", page));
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
  const all = findAll(".transcript details");
  const open = all.some((fold) => !fold.open);
  isFollowing = false;
  for (const fold of all) {
    fold.open = open;
    folds.set(nameOf(fold), open);
  }
  if (all.length) setFold(all[0], open);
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
  if (summary?.closest(".transcript")) {
    isFollowing = false; // or what is unfolded would be scrolled past
    setFold(summary.parentElement, !summary.parentElement.open);
  }
  const copy = event.target.closest("[data-copy]");
  if (copy) {
    const say = (text) => () => (copy.textContent = text);
    navigator.clipboard.writeText(JSON.parse(copy.dataset.copy)).then(say("Copied"), say("Could not copy"));
  }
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
  if (find("[data-changes]")) repeat(refreshList, LIST_POLL_MS);
});
