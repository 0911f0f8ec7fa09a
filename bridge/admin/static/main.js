// Joins the parts: shows the page that the address names, and hands each new status round.

import { showLive, showOutage, showSignedOut } from "./connection.js";
import { find, setText } from "./dom.js";
import * as failed from "./failed.js";
import { compact } from "./format.js";
import * as overview from "./overview.js";
import * as queues from "./queues.js";
import { askForToken, showSignedIn } from "./sign-in.js";
import { stopWatching, watchStatus } from "./status.js";
import { token } from "./token.js";

const PAGES = ["overview", "queues", "failed"];
const pages = find("#pages");
const nav = find("#nav");
let live = false;

function showPage() {
  const [, named, query] = /^(?:#\/)?([^?]*)\??(.*)/.exec(location.hash);
  const current = PAGES.includes(named) ? named : PAGES[0];
  for (const name of PAGES) {
    find(`#${name}`).hidden = name !== current;
    find(`nav a[href="#/${name}"]`).ariaCurrent = name === current ? "page" : null;
  }
  document.title = `${find(`#${current} h1`).textContent} · resque-bridge`;
  if (current === "failed") failed.open(new URLSearchParams(query));
}

function onStatus(status) {
  showLive();
  setText(find("#failed-count"), status.failed_jobs ? compact(status.failed_jobs) : "");
  overview.update(status);
  queues.update(status);
  if (pages.hidden) {
    showSignedIn();
    pages.hidden = nav.hidden = false;
    showPage();
  } else if (!live) {
    failed.recover();
  }
  live = true;
}

function onError(error) {
  live = false;
  overview.interrupt();
  if (error.status === 401 || (error.status === 403 && token.get())) {
    stopWatching();
    pages.hidden = nav.hidden = true;
    for (const dialog of document.querySelectorAll("dialog")) dialog.close();
    showSignedOut();
    askForToken(error);
  } else {
    showOutage(error);
  }
}

addEventListener("hashchange", () => pages.hidden || showPage());
watchStatus(onStatus, onError);
