// Says whether the page is live and, if not, which part is away.

import { find, h, setText } from "./dom.js";
import { clock } from "./format.js";

const badge = find("#connection");
const banner = find("#outage");
const CAUSES = {
  0: ["Offline", "The service is not answering"],
  503: ["No Redis", "The service cannot use Redis"],
};
let lastLive;

export function showLive() {
  lastLive = new Date();
  show("Live", "good");
  banner.replaceChildren();
}

export function showSignedOut() {
  show("Signed out", "");
  banner.replaceChildren();
}

export function showOutage(error) {
  const [label, title] = CAUSES[error.status] ?? ["Error", "The service refused to give its status"];
  const age = lastLive ? ` What you see is from ${clock(lastLive)}.` : "";
  const text = `${error.message}${age} This page keeps trying.`;
  show(label, "bad");
  if (banner.textContent !== title + text) banner.replaceChildren(h("strong", {}, title), text);
}

function show(label, tone) {
  setText(badge, label);
  badge.dataset.tone = tone;
}
