// Fraud proofs: two heads, both signed by one log, that no single history can hold.

import { isString, objectOf } from "./bodies.js";
import { fromBase64, same } from "./bytes.js";
import { namesKey, openHead, parseHead } from "./head.js";
import { readJson } from "./json.js";
import { isPrefix } from "./merkle.js";
import { logKeysOf } from "./policy.js";
import { Refusal, isLaterFormat, need } from "./refusal.js";
import { savedText } from "./saved-text.js";
import { quoted } from "./words.js";

export const FRAUD_FORMAT = "moorlog/fraud/v1";
export const FRAUD_FAMILY = "moorlog/fraud/";
const FRAUD_EXPLANATION = [
  "What happened: the log's key signed two histories that cannot both be true. Its operator rewrote the log, " +
    "showed different logs to different people, went on from an old backup, or lost control of the key.",
  "Your receipts: each still proves that the log signed for its entry, but others may hold a history without it. " +
    "Rely only on those that a quorum of witnesses you trust has cosigned.",
  "What to do: keep this file and your receipts, stop writing to the log, and give the file to its witnesses " +
    "(POST /v1/fraud) and to everyone who relies on it.",
];

const isFraudFile = objectOf({
  format: (value) => value === FRAUD_FORMAT,
  origin: isString,
  smaller: isString,
  larger: isString,
  prefix_root: isString,
  proof: (value) => Array.isArray(value) && value.length <= 64 && value.every(isString),
});

/** Judge each proof in a file. Always rejects: with `split_view` if any holds, and with `false_accusation` if none does. */
export async function judgeFraud(bytes, policy) {
  const findings = new Map();
  const failures = [];
  const noteFailure = (error) => {
    if (!(error instanceof Refusal)) throw error;
    failures.push(error);
  };
  let files = [];
  try {
    files = readFraudFiles(bytes);
  } catch (error) {
    noteFailure(error);
  }
  for (const file of files) {
    try {
      if (isLaterFormat(file?.format, FRAUD_FORMAT)) {
        const later = `the fraud proof has the format ${file.format}, and may be true or false; upgrade moorlog`;
        throw new Refusal("unsupported", later);
      }
      need(isFraudFile(file), "malformed", "it does not have the fields of a fraud proof");
      if (!findings.has(file.origin)) findings.set(file.origin, await proveSplitView(file, policy));
    } catch (error) {
      noteFailure(error);
    }
  }

  if (findings.size) throw new Refusal("split_view", [...findings.values(), ...FRAUD_EXPLANATION].join("\n"));
  const undecided = failures.find(({ code }) => code === "unsupported" || code === "false_accusation");
  throw undecided ?? new Refusal("false_accusation", `the file proves nothing against any log: ${failures[0].message}`);
}

/** The one JSON value of a file, or the items of its list. */
function readFraudFiles(bytes) {
  need(bytes.length <= 3 << 20, "malformed", "it is over the limit of 3 MiB");
  const found = readJson(savedText(bytes), "it");
  if (!Array.isArray(found)) return [found];
  need(found.length > 0, "malformed", "its list is empty");
  need(found.length <= 10_000, "malformed", "its list is over the limit of 10,000 proofs");
  return found;
}

/** What the log did, in one sentence. Refuses a proof that does not hold. */
async function proveSplitView(file, policy) {
  const prefixRoot = fromBase64(file.prefix_root, "a hash");
  const proof = file.proof.map((hash) => fromBase64(hash, "a hash"));
  checkPolicyCanJudge(file, policy);
  const smaller = await openHead(file.smaller, policy);
  const larger = await openHead(file.larger, policy);
  const areOfLog = smaller.origin === file.origin && larger.origin === file.origin;
  need(areOfLog, "verification_failed", "its heads are not both of the log that it names");
  need(smaller.size > 0n, "verification_failed", "a head of size 0 holds no history");
  const areHashes = [prefixRoot, ...proof].every((hash) => hash.length === 32);
  const fits = areHashes && (await isPrefix(smaller.size, prefixRoot, larger, proof));
  need(fits, "verification_failed", "its proof does not fit the larger head");
  need(!same(prefixRoot, smaller.root), "verification_failed", "its heads agree");

  let heads = `a tree of size ${smaller.size}, and one of size ${larger.size} that does not start with it`;
  if (smaller.size === larger.size) heads = `two different trees of size ${smaller.size}`;
  return `the log ${quoted(file.origin)} has shown a split view: it signed ${heads}`;
}

/** Refuse to judge if a head of the accused log names no key that the policy has for that log. */
function checkPolicyCanJudge(file, policy) {
  const keys = logKeysOf(policy, file.origin);
  for (const note of [file.smaller, file.larger]) {
    const head = parseHead(note);
    const isKnown = head.signatures.some((line) => keys.some((key) => namesKey(line, key)));
    if (isKnown || head.origin !== file.origin) continue;
    let advice = "give that log's policy";
    if (keys.length === 0 && head.signatures.some((line) => policy.logs.some((key) => namesKey(line, key)))) {
      advice = "a policy trusts a key only for the origin that is the key's name, so ask a witness of that log";
    }
    throw new Refusal(
      "false_accusation",
      `the fraud proof cannot be checked: the policy lacks the key of the log ${quoted(file.origin)} that signed ` +
        `its heads. It may be true or false; ${advice}`,
      { cause: "wrong_policy" },
    );
  }
}
