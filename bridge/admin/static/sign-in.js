// The sign-in form and the sign-out button.

import { find } from "./dom.js";
import { refreshStatus } from "./status.js";
import { token } from "./token.js";

const form = find("#sign-in");
const field = find("#token");
const message = find("#sign-in-error");
const signOut = find("#sign-out");

form.addEventListener("submit", (event) => {
  event.preventDefault();
  message.textContent = "";
  token.set(field.value.trim().replace(/^bearer\s+/i, ""));
  refreshStatus();
});

signOut.addEventListener("click", () => {
  token.forget();
  // Reloading leaves no job's text in the page.
  location.reload();
});

export function askForToken(refusal) {
  message.textContent = token.get() ? refusal.message : "";
  token.forget();
  signOut.hidden = true;
  form.hidden = false;
  field.focus();
  field.select();
}

export function showSignedIn() {
  form.hidden = true;
  form.reset();
  signOut.hidden = !token.get();
}
