// Numbers and times, as people read them.

const LANGUAGE = "en";

export const count = new Intl.NumberFormat(LANGUAGE).format;
export const compact = new Intl.NumberFormat(LANGUAGE, { notation: "compact", maximumSignificantDigits: 3 }).format;
export const rate = (value) => count(value < 100 ? Math.round(value * 10) / 10 : Math.round(value));
export const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

export const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" }).format;
export const day = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" }).format;
export const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long", hourCycle: "h23" }).format;
