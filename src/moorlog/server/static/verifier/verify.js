// The verifier's entry point. It makes no request, and needs nothing but WebCrypto.

import { toHex } from "./bytes.js";
import { verifyCase } from "./case-claims.js";
import { CASE_FAMILY } from "./case.js";
import { checkMet, readDemands } from "./demands.js";
import { nameWrongKind } from "./file-kinds.js";
import { FRAUD_FAMILY, FRAUD_FORMAT, judgeFraud } from "./fraud.js";
import { verifyHistory } from "./history-claims.js";
import { HISTORY_FAMILY } from "./history.js";
import { checkPlatform } from "./keys.js";
import { hasConvertedLineEnds, isOfFamily } from "./msgpack-file.js";
import { checkListsLog, parsePolicy } from "./policy.js";
import { RECEIPT_LINE, verifyReceipt } from "./receipt.js";
import { Refusal, isLaterFormat, isUndecided, need } from "./refusal.js";
import { roughText } from "./saved-text.js";
import { isTrustFile, parseTrust } from "./trust.js";
import { concludeRefusal } from "./wording.js";
import { withCommas } from "./words.js";

const VERIFIERS = {
  history: verifyHistory,
  case: verifyCase,
  receipt: verifyReceipt,
  credential: refuseCredential,
  "fraud proof": judgeFraud,
};

/**
 * Check a receipt, a history, a case or a fraud proof. Resolves to a verdict, or rejects with a `Refusal`. Either has
 * an `outcome`, and a first line as its `summary`.
 *
 * `trusted` is a policy or a trust file. It, `file`, and the demands `state` and `salt` are Uint8Arrays. The demands
 * are named as the keywords of Python's `moorlog.verify`, with keys as vkeys and times in seconds. `statements` are
 * the texts of auditors' statements. `now`, in POSIX seconds, stands in for the clock.
 */
export async function verify(file, trusted, given = {}) {
  // Until the file's own verifier runs, a refusal is of what the caller gave, and accuses nobody.
  let isJudgingFile = false;
  try {
    await checkPlatform();
    const { policy, trust } = await readTrusted(trusted);
    const demands = await readDemands(given, trust);
    if (demands.origin !== undefined) checkListsLog(policy, demands.origin);
    const kind = identify(file);

    isJudgingFile = true;
    const verdict = await runVerifier(kind, file, policy, demands);
    checkMet(verdict, demands);
    return verdict;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    concludeRefusal(error, isJudgingFile && !isUndecided(error) ? "failed" : "cannot_check");
    throw error;
  }
}

/** The `policy` in a policy file or a trust file, and the `trust` that the file pins, or null if it is a policy. */
export async function readTrusted(bytes) {
  if (isTrustFile(bytes)) {
    const trust = await parseTrust(bytes);
    return { policy: trust.policy, trust };
  }
  try {
    return { policy: await parsePolicy(bytes), trust: null };
  } catch (error) {
    throw error instanceof Refusal ? nameWrongKind(error, bytes, "policy") : error;
  }
}

const openingText = (file) => roughText(file.subarray(0, 1024)).trimStart();

/** By its first bytes, what a file is meant to be: "history", "case", "receipt", "credential", "fraud proof" or null. */
export function kindOf(file) {
  if (isOfFamily(file, HISTORY_FAMILY)) return "history";
  if (isOfFamily(file, CASE_FAMILY)) return "case";
  const opening = openingText(file);
  if (opening.startsWith(RECEIPT_LINE) || isLaterFormat(opening.split("\n")[0].trim(), RECEIPT_LINE)) return "receipt";
  if (opening.startsWith("eyJ") || toHex(file.subarray(0, 2)) === "d284") return "credential";
  if (/^[[{]/.test(opening) && roughText(file.subarray(0, 1 << 20)).includes(FRAUD_FAMILY)) return "fraud proof";
  return null;
}

/** The kind of a proof that is within that kind's limit. Any other file is refused, with what it seems to be. */
function identify(file) {
  const kind = kindOf(file);
  const savedAsText = "is a binary file that was saved as text; copy it again, byte for byte";
  if (kind !== null) {
    const limit = { receipt: 1 << 20, history: 1 << 28, case: 1 << 28 }[kind] ?? Infinity;
    need(file.length <= limit, "malformed", `the ${kind} is over the limit of ${withCommas(limit)} bytes`);
    const isBinary = kind === "history" || kind === "case";
    if (isBinary && hasConvertedLineEnds(file)) {
      throw new Refusal("malformed", `the ${kind} ${savedAsText}`, { cause: "saved_as_text" });
    }
    return kind;
  }
  const opening = openingText(file);
  need(!opening.includes(HISTORY_FAMILY), "malformed", `the history ${savedAsText}`);
  need(!opening.includes(CASE_FAMILY), "malformed", `the case ${savedAsText}`);
  const fenced = "the fraud proof has other text before it, such as a comment or a Markdown fence; remove that";
  need(!opening.includes(FRAUD_FORMAT), "malformed", fenced);
  const kinds = `a receipt (whose first line is ${RECEIPT_LINE}), a history, a case, a credential or a fraud proof`;
  throw nameWrongKind(new Refusal("malformed", `the file is not ${kinds}`), file, "proof");
}

async function runVerifier(kind, file, policy, demands) {
  try {
    return await VERIFIERS[kind](file, policy, demands);
  } catch (error) {
    if (error.code !== "malformed") throw error;
    throw new Refusal("malformed", `the ${kind} is damaged: ${error.message}`);
  }
}

function refuseCredential() {
  throw new Refusal("unsupported", "the file looks like a credential, which only `moorlog verify` checks");
}
