// Lays JSON out as text. Parsing and writing it again would round numbers and reorder keys.

const TOKEN = /"(?:[^"\\]|\\.)*"|\[\s*\]|\{\s*\}|[[\]{},:]|[^\s"[\]{},:]+/g;
const LONGEST = 100_000;
const DEEPEST = 20;

/** Text that is not JSON, or is too long to read through, comes back as it is. */
export function indent(text) {
  if (text.length > LONGEST) return text;
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = (step) => `\n${"  ".repeat(Math.min((depth += step), DEEPEST))}`;
  const place = (token) => {
    if (token === "{" || token === "[") return token + newLine(1);
    if (token === "}" || token === "]") return newLine(-1) + token;
    if (token === ",") return token + newLine(0);
    return token === ":" ? ": " : token;
  };
  return text.match(TOKEN).map(place).join("");
}
