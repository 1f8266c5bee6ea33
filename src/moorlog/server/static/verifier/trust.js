// Trust files, and the statements in which auditors say that they audit. docs/reference/formats-trust.md defines both.

import { fromBase64, sha256, toHex, utf8 } from "./bytes.js";
import { namesKey, parseSignature } from "./head.js";
import { COSIGNING_TYPES, ED25519, parseKey, verifies } from "./keys.js";
import { parsePolicy } from "./policy.js";
import { Refusal, need } from "./refusal.js";
import { roughText, savedText } from "./saved-text.js";
import { quoted } from "./words.js";

const TRUST_FAMILY = "moorlog/trust/";
const TRUST_FORMAT = "moorlog/trust/v1";
const STATEMENT_FAMILY = "moorlog/auditor/";
const STATEMENT_FORMAT = "moorlog/auditor/v1";
const IGNORED_SPACE = /[ \t\r\n\u00a0\ufeff]/g;
const POLICY_KEYWORDS = ["log", "witness", "group", "quorum"];
// This verifier reads no further in such a line, since it passes no file for a trust file that has one.
const ENCLAVE_KEYWORDS = ["enclave", "tcb-status", "enclave-policy", "test-root"];
const VALUE_COUNTS = { origin: 1, owner: 1, auditor: 2 };

/** Whether a file starts as a trust file of any version does. */
export function isTrustFile(bytes) {
  const text = roughText(bytes.subarray(0, 1 << 20));
  return text.replace(IGNORED_SPACE, "").startsWith(TRUST_FAMILY);
}

/** What a trust file pins: its `origin`, `policy`, `owner` and `auditors`, whether it `pinsEnclave`, its `fingerprint`. */
export async function parseTrust(bytes) {
  need(bytes.length <= 1 << 20, "malformed", "the trust file is over the limit of 1 MiB");
  const { lines, fingerprint } = await splitTrust(savedText(bytes));
  const origins = [];
  const owners = [];
  const auditors = [];
  let policyText = "";
  let pinsEnclave = false;
  for (const line of lines) {
    const [keyword] = line.split(":");
    if (ENCLAVE_KEYWORDS.includes(keyword)) {
      pinsEnclave = true;
      continue;
    }
    const isOfPolicy = POLICY_KEYWORDS.includes(keyword);
    const unknown = `the trust file has a line ${quoted(keyword.slice(0, 40))} that is not known here; upgrade moorlog`;
    need(isOfPolicy || Object.hasOwn(VALUE_COUNTS, keyword), "unsupported", unknown);
    const listed = line.slice(keyword.length + 1);
    const values = listed.split(",").map(decodeTrustValue);
    const hasItsValues = isOfPolicy || values.length === VALUE_COUNTS[keyword];
    need(hasItsValues, "malformed", `the trust file's ${quoted(keyword)} line has the wrong number of values`);

    if (keyword === "origin") {
      origins.push(values[0]);
    } else if (keyword === "owner") {
      owners.push(await parseKey(values[0]));
    } else if (keyword === "auditor") {
      const key = await parseKey(values[0]);
      await checkStatement(key, fromBase64(values[1], "a statement"));
      auditors.push(key);
    } else {
      policyText += `${keyword} ${values.join(" ")}\n`;
    }
  }

  need(origins.length === 1 && owners.length === 1, "malformed", "a trust file names exactly one origin and one owner");
  const [origin] = origins;
  const [owner] = owners;
  const policy = await parsePolicy(utf8(policyText));
  const isOfOneLog = policy.logs.length > 0 && policy.logs.every((key) => key.name === origin);
  need(isOfOneLog, "malformed", `a trust file has keys for its own log, ${quoted(origin)}, and for no other`);
  need(owner.type === ED25519, "malformed", `${quoted(owner.label)} cannot be a key of the owner`);
  return { origin, policy, owner, auditors, pinsEnclave, fingerprint };
}

/** The lines between the format and the fingerprint, and the fingerprint, which they must have. */
async function splitTrust(text) {
  const lines = text.replace(IGNORED_SPACE, "").split(";");
  const afterLast = lines.pop();
  const [format = TRUST_FORMAT] = lines;
  const later = `the trust file has the format ${quoted(format.slice(0, 40))}; upgrade moorlog`;
  need(format === TRUST_FORMAT, "unsupported", later);
  const last = lines.pop() ?? "";
  const isWhole = afterLast === "" && last.startsWith("fingerprint:");
  need(isWhole, "malformed", "the trust file does not end with its fingerprint: it is cut short, or has text added");

  const hash = await sha256(utf8(lines.map((line) => `${line};`).join("")));
  const digits = toHex(hash.subarray(0, 16));
  const changed = "the trust file was changed after it was made, for it does not match its fingerprint";
  need(last === `fingerprint:${digits}`, "malformed", changed);
  return { lines: lines.slice(1), fingerprint: digits.match(/.{4}/g).join(" ") };
}

/** A value without its percent-encoding, which must be one word of UTF-8. */
function decodeTrustValue(encoded) {
  const shown = quoted(encoded.slice(0, 40));
  const isEncoded = encoded !== "" && !/[^A-Za-z0-9+/=:@._~%-]|%(?![0-9A-F]{2})/.test(encoded);
  need(isEncoded, "malformed", `the trust file has a malformed value, ${shown}`);
  let value;
  try {
    value = decodeURIComponent(encoded);
  } catch {
    throw new Refusal("malformed", `the trust file's value ${shown} is not UTF-8`);
  }
  need(!/[\x00- ]/.test(value), "malformed", `the trust file's value ${shown} holds a space or a control character`);
  return value;
}

async function checkStatement(key, signature) {
  need(COSIGNING_TYPES.includes(key.type), "malformed", `${quoted(key.label)} cannot be a key of the auditor`);
  const holds = await verifies(key, utf8(`${STATEMENT_FORMAT}\n${key.vkey}\n`), signature);
  need(holds, "malformed", `the key ${quoted(key.label)} did not sign this statement; get it again from the auditor`);
}

/** The key that says, in the text of a statement, that it audits. */
export async function parseStatement(text) {
  const words = text.trim().split(/\s+/);
  const [format, vkey, , name, encoded] = words;
  // A vkey whose name starts like the format has a `+`.
  const isStatement = format.startsWith(STATEMENT_FAMILY) && !format.includes("+");
  need(isStatement, "malformed", "this is not an auditor's statement, and a key alone could be a plain witness's");
  const later = `the statement has the format ${quoted(format.slice(0, 80))}; upgrade moorlog`;
  need(format === STATEMENT_FORMAT, "unsupported", later);
  need(words.length === 5, "malformed", "the statement is cut short or has text added; get it again from the auditor");
  const key = await parseKey(vkey);
  // A program that saves only ASCII replaces the dash, which is not signed.
  const line = parseSignature(`— ${name} ${encoded}`);
  need(namesKey(line, key), "malformed", `the statement about ${quoted(key.label)} is signed by another key`);
  await checkStatement(key, line.value);
  return key;
}
