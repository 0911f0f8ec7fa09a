// The admin token. It lasts as long as the tab, and is never a cookie, so no other site can use it.

const KEY = "resque-bridge.token";

export const token = {
  get: () => sessionStorage.getItem(KEY),
  set: (value) => sessionStorage.setItem(KEY, value),
  forget: () => sessionStorage.removeItem(KEY),
};
