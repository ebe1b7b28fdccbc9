// Routing, the live connection and the theme. A page is a function that returns { refresh, pause }.
import { h } from "./dom.js";
import { overview } from "./overview.js";
import { subagent } from "./subagent.js";
import { subagents } from "./subagents.js";
import { api, empty, session } from "./ui.js";
import { workers } from "./workers.js";

const $ = (selector) => document.querySelector(selector);
let page, changes, watchdog;

function route() {
  const [path, query] = location.hash.slice(2).split("?");
  const [section, id] = path.split("/");
  const root = h(".page");
  page?.pause?.();
  $("main").replaceChildren(root);
  page = ({ subagents: id ? subagent : subagents, workers }[section] ?? overview)(root, new URLSearchParams(query), id);
  page.root = root;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  refresh();
}

// One request at a time; whatever comes meanwhile is served by one more.
async function refresh() {
  const mine = page;
  mine.stale = true;
  if (mine.busy) return;
  mine.busy = true;
  while (mine.stale && mine === page) {
    mine.stale = false;
    try {
      await mine.refresh();
      if (mine === page) document.title = `${mine.root.querySelector("h1")?.textContent} · taskagents`;
    } catch (error) {
      if (error.status === 404) mine.root.replaceChildren(h("h1", "Not found"), empty("Nothing is here", `${error.message}. It may have expired.`));
      else if (!error.status && !(error instanceof TypeError)) console.error(error);
    }
  }
  mine.busy = false;
}

function showLink(problem) {
  $("#link").className = `state ${problem ? "failed" : "up"}`;
  $("#link").textContent = problem ? "Offline" : "Live";
  $("#offline").hidden = !problem;
  $("#offline").textContent = problem ? `${problem} What you see may be out of date. Reconnecting…` : "";
}

// A hidden tab lets go, since a browser allows only six connections to a host.
function connect() {
  changes?.close();
  clearTimeout(watchdog);
  if (document.hidden) return page.pause?.();
  const retry = (delay) => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => { showLink("The connection is lost."); connect(); }, delay);
  };
  retry(10000);
  changes = new EventSource("api/changes");
  changes.onmessage = ({ data }) => {
    retry(10000);
    showLink(data === "down" && "The dashboard cannot reach Redis.");
    if (data !== "down") refresh();
  };
  changes.onerror = () => {
    changes.close();
    showLink("The connection is lost.");
    api("session").catch(() => {}); // leads to the login if the token has changed
    retry(1000);
  };
}

document.documentElement.style.colorScheme = localStorage.theme ?? "";
$("#theme").onclick = () => {
  const dark = (localStorage.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  document.documentElement.style.colorScheme = localStorage.theme = dark ? "light" : "dark";
};
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea, select") && $("[type=search]")) {
    event.preventDefault();
    $("[type=search]").focus();
  }
});

Object.assign(session, await api("session"), { refresh });
$("#role").hidden = session.role === "full";
addEventListener("hashchange", () => { route(); $("main").focus({ preventScroll: true }); scrollTo(0, 0); });
document.addEventListener("visibilitychange", connect);
route();
connect();
