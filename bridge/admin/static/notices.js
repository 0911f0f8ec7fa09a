// Tells how an action went. Good news fades; bad news stays until it is dismissed.

import { find, h } from "./dom.js";
import { refreshStatus } from "./status.js";

const SHOWN_FOR = 6000;
const notices = find("#notices");

/** Waits for a call and shows `describe(reply)` or its error. Returns whether it worked. */
export async function report(pending, describe) {
  try {
    const notice = show("good", describe(await pending));
    setTimeout(() => notice.remove(), SHOWN_FOR);
    return true;
  } catch (error) {
    const notice = show("bad", error.message, h("button", { onclick: () => notice.remove() }, "Dismiss"));
    return false;
  } finally {
    await refreshStatus();
  }
}

function show(tone, ...content) {
  notices.querySelector('[data-tone="good"]')?.remove();
  return notices.appendChild(h("p", { class: "banner", "data-tone": tone }, ...content));
}
