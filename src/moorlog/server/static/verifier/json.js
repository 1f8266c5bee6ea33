// RFC 8785 canonical JSON out, and unambiguous JSON in.

import { Refusal, need } from "./refusal.js";

// This is for text whose escapes are masked. A pattern that repeats a group for each escape would overflow the stack.
const JSON_TOKEN = /("[^"]*")(\s*:)?|[-0-9][-+.eE0-9]*|[[\]{}]/g;

/** `JSON.parse` keeps the last of two equal keys and rounds large integers, so the tokens are checked as well. */
export function readJson(text, what) {
  let value;
  try {
    value = JSON.parse(text);
  } catch {
    throw new Refusal("malformed", `${what} is not JSON`);
  }
  const open = [];
  const masked = text.replace(/\\./g, "__");
  for (const match of masked.matchAll(JSON_TOKEN)) {
    const [token, string, colon] = match;
    if (string) {
      const content = JSON.parse(text.slice(match.index, match.index + string.length));
      need(content.isWellFormed(), "malformed", `${what} holds a lone surrogate`);
      need(!colon || !open.at(-1).has(content), "malformed", `${what} has a key twice`);
      if (colon) open.at(-1).add(content);
    } else if ("[{".includes(token)) {
      need(open.push(new Set()) <= 64, "malformed", `${what} is nested more than 64 deep`);
    } else if ("]}".includes(token)) {
      open.pop();
    } else {
      need(isExactNumber(token), "malformed", `${what} holds a number that is too large for JSON`);
    }
  }
  return value;
}

/** Whether every reader takes a number the same way. A large integer must be just how RFC 8785 writes a double. */
function isExactNumber(token) {
  const number = Number(token);
  if (/[.eE]/.test(token)) return Number.isFinite(number);
  return Number.isSafeInteger(number) || String(number) === token;
}

export function canonicalJson(value) {
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(canonicalJson).join(",")}]`;
  const members = Object.keys(value).sort();
  return `{${members.map((key) => `${JSON.stringify(key)}:${canonicalJson(value[key])}`).join(",")}}`;
}
