// Follows Airflow's theme and time zone, refreshes a page in place, and hands links to Airflow.
"use strict";

const root = document.documentElement;
const airflow = window.frameElement ? window.parent : null;
const darkSystem = matchMedia("(prefers-color-scheme: dark)");

// Airflow keeps some of its settings as JSON, and some as plain text.
function readSetting(name) {
  const text = localStorage.getItem(name);
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function followTheme() {
  const chosen = readSetting("theme") ?? readSetting("darkTheme");
  let dark = chosen === "dark" || chosen === true || (darkSystem.matches && (chosen ?? "system") === "system");
  if (airflow) dark = airflow.document.documentElement.classList.contains("dark");
  root.dataset.theme = dark ? "dark" : "light";
}

function followTimeZone(within = document) {
  const timeZone = readSetting("timezone") ?? readSetting("selected-timezone") ?? undefined;
  for (const time of within.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const text = at.toLocaleString("sv-SE", { timeZone }); // Such as 2027-01-02 12:00:07.
    time.textContent = { second: text, minute: text.slice(0, -3), clock: text.slice(-8, -3) }[time.dataset.form];
    time.title = at.toLocaleString("sv-SE", { timeZone, timeZoneName: "short" });
  }
}

// Someone who has selected text, or is choosing a filter, must not have it replaced.
function isInUse() {
  return !getSelection().isCollapsed || document.activeElement?.matches("select");
}

function replaceMain(fresh) {
  const main = document.querySelector("main");
  const list = (within, selector) => [...within.querySelectorAll(selector)];
  const focusable = "a, button, summary, pre";
  const focused = list(main, focusable).indexOf(document.activeElement);
  const opened = list(main, "details").map((one) => one.open);
  const scrolled = list(main, ".scroll, pre").map((one) => [one.scrollLeft, one.scrollTop]);
  followTimeZone(fresh);
  list(fresh, "details").forEach((one, at) => (one.open = opened[at] ?? one.open));
  if (fresh.isEqualNode(main)) return;
  main.replaceWith(fresh);
  list(fresh, ".scroll, pre").forEach((one, at) => one.scrollTo(...(scrolled[at] ?? [0, 0])));
  list(fresh, focusable)[focused]?.focus({ preventScroll: true });
}

async function refresh() {
  const stale = document.getElementById("stale");
  try {
    // Airflow 3.0 keeps its login in the browser's storage, where later versions use a cookie.
    const token = readSetting("token");
    let reply = await fetch(location.href);
    if (reply.status === 401 && token) {
      reply = await fetch(location.href, { headers: { Authorization: `Bearer ${token}` } });
    }
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    const fresh = page.querySelector("main[data-refresh]");
    const shown = document.querySelector("main").dataset.status;
    if (!fresh || (reply.status >= 500 && shown === "200")) throw new Error(page.title);
    document.title = page.title;
    stale.hidden = true;
    replaceMain(document.adoptNode(fresh));
  } catch (error) {
    stale.textContent = `This page could not be updated, and may be out of date (${error.message}).`;
    stale.hidden = false;
  }
}

async function keepFresh() {
  if (document.querySelector("main").dataset.status === "401") await refresh();
  for (let seconds; (seconds = Number(document.querySelector("main").dataset.refresh)); ) {
    await new Promise((wake) => setTimeout(wake, seconds * 1000));
    if (!document.hidden && !isInUse()) await refresh();
  }
}

// A tab's address has no try. Airflow's own address has, when a link or the user chose one.
function followTry() {
  const chosen = new URLSearchParams(airflow.location.search).get("try_number");
  const own = new URL(location.href);
  const isFirstPage = own.href === new URL(window.frameElement.src).href;
  if (chosen && isFirstPage && own.pathname.endsWith("/attempt")) {
    location.replace(`${own.href}&try_number=${encodeURIComponent(chosen)}`);
  }
}

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-tab]");
  const copy = event.target.closest("[data-copy]");
  const external = event.target.closest("a[data-external]");
  if (external && airflow) {
    // Airflow's frame may open no window, and other sites refuse to be shown in it.
    event.preventDefault();
    const opener = airflow.document.createElement("a");
    Object.assign(opener, { href: external.href, target: "_blank", rel: "noreferrer" }).click();
  } else if (link && airflow && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    if (new URL(link.dataset.tab, location.href).pathname === airflow.location.pathname) return;
    event.preventDefault();
    airflow.history.pushState(null, "", link.dataset.tab);
    airflow.dispatchEvent(new airflow.PopStateEvent("popstate"));
  } else if (copy) {
    // The newer clipboard API is missing where Airflow is served without TLS.
    getSelection().selectAllChildren(copy.previousElementSibling);
    if (document.execCommand("copy")) {
      copy.textContent = "Copied";
      getSelection().removeAllRanges();
    }
  }
});

followTheme();
darkSystem.addEventListener("change", followTheme);
addEventListener("storage", () => (followTheme(), followTimeZone()));
if (airflow) {
  root.classList.add("framed");
  new MutationObserver(followTheme).observe(airflow.document.documentElement, { attributes: true });
  followTry();
}
addEventListener("DOMContentLoaded", () => (keepFresh(), followTimeZone()));
