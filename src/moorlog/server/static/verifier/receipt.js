// Receipts: a C2SP tlog-proof of one entry, with the entry in its `extra` line.

import { fromBase64, fromDecimal } from "./bytes.js";
import { claimHead, claimSigned, claimState } from "./claims.js";
import { findSubject } from "./demands.js";
import { parseEntry } from "./entry.js";
import { cosignedAt, openOwnHead } from "./head.js";
import { checkInclusion } from "./merkle.js";
import { claimProvenance } from "./provenance.js";
import { isLaterFormat, need } from "./refusal.js";
import { checkAlone, obey } from "./rules.js";
import { savedText } from "./saved-text.js";
import { claimTime } from "./times.js";
import { nameSubject, newVerdict } from "./verdict.js";
import { conclude, receiptFinding } from "./wording.js";
import { quoted } from "./words.js";

export const RECEIPT_LINE = "c2sp.org/tlog-proof@v1";

/** A receipt's parts, none of them checked yet. */
export function parseReceipt(bytes) {
  need(bytes.length <= 1 << 20, "malformed", "the receipt is over the limit of 1 MiB");
  const withoutPadding = (line) => /[^ \t](.*[^ \t])?/s.exec(line)?.[0];
  const lines = savedText(bytes).split("\n").map(withoutPadding).filter(Boolean);
  const later = `the first line is ${lines[0]}, a later format than ${RECEIPT_LINE}; upgrade moorlog`;
  need(!isLaterFormat(lines[0], RECEIPT_LINE), "unsupported", later);
  need(lines.shift() === RECEIPT_LINE, "malformed", `the first line is not ${RECEIPT_LINE}`);

  let leaf = null;
  if (lines[0]?.startsWith("extra ")) leaf = fromBase64(lines.shift().slice("extra ".length), "the extra line");
  need(lines[0]?.startsWith("index "), "malformed", "the index line is missing");
  const index = fromDecimal(lines.shift().slice("index ".length), "the index");

  // Blank lines may have been lost, so the head is found by its size, which follows its origin.
  const isNumber = (line) => /^[0-9]+$/.test(line);
  const sizeAt = lines.findIndex((line, at) => at > 0 && isNumber(line) && !isNumber(lines[at + 1] ?? "0"));
  need(sizeAt > 0, "malformed", "the head or its size is missing; is the file cut short?");
  const path = lines.slice(0, sizeAt - 1).map((line) => fromBase64(line, "a hash of the path", 32));

  const headLines = lines.slice(sizeAt - 1);
  const signaturesAt = headLines.findIndex((line, at) => at >= 3 && line.startsWith("— "));
  headLines.splice(signaturesAt < 0 ? headLines.length : signaturesAt, 0, "");
  return { leaf, index, path, note: `${headLines.join("\n")}\n` };
}

export async function verifyReceipt(bytes, policy, allDemands) {
  // 1. A log of the policy signed the head, and the entry is under it.
  const { leaf, index, path, note } = parseReceipt(bytes);
  need(leaf, "verification_failed", "the receipt has no extra line, where its entry belongs");
  const head = await openOwnHead(note, policy);
  await checkInclusion(leaf, index, path, head);
  const entry = await parseEntry(leaf, index);
  checkPlace(entry, head);
  const verdict = newVerdict("receipt", head);
  verdict.established.logged = `entry ${index} of ${head.size} in ${head.origin}`;

  // 2. It is the entry that the caller asked about.
  nameSubject(verdict, findSubject(allDemands, entry.run, [entry]));

  // 3. Others vouch for the head.
  const demands = await narrowTrust(allDemands, head);
  await claimHead(verdict, head, demands);
  if (allDemands.auditors.length && !demands.auditors.length) {
    verdict.not_checked.audited = "the trust file's auditors had not all caught up, which a receipt allows";
  }
  claimTime(verdict, entry, head, demands);

  // 4. The entry is the pinned writer's, and anchors the given state.
  const noGrants =
    "a receipt holds no grants, so an owner can be checked only on a history; pin the writer with --signer";
  need(!demands.owner, "claim_missing", noGrants);
  if (demands.signers.length) await claimSigned(verdict, [entry], demands);
  else verdict.not_checked.signed = "no signer is pinned (--signer)";
  await claimState(verdict, entry, demands);

  // 5. The other claims take a history.
  for (const claim of ["linked", "sealed", "complete"]) {
    verdict.not_checked[claim] = "a receipt proves one entry; this takes a history";
  }
  claimProvenance(verdict, [entry], false, demands);
  conclude(verdict, receiptFinding(verdict), policy, demands);
  return verdict;
}

/** Refuse an entry that, with its index alone, shows that no honest log took it. */
function checkPlace(entry, head) {
  const { kind, body, index } = entry;
  const otherLog = `the entry was written for the log ${quoted(body.origin)}, not ${quoted(head.origin)}`;
  need(body.origin === head.origin, "verification_failed", otherLog);
  if (kind === "checkpoint") checkAlone(entry);
  const namesItsPlace = kind === "seal" || kind === "index";
  const inPlace = (kind === "genesis") === (index === 0n) && (!namesItsPlace || BigInt(body.index) === index);
  obey(entry, inPlace, `this ${kind} cannot be at that index`);
}

/**
 * The demands without what a trust file pins and an honest receipt may be unable to show.
 *
 * A receipt holds no grants, so it cannot show the owner. It is given out once the quorum has cosigned, so it need
 * not have the cosignature of an auditor outside the quorum, unless the caller requires `audited`.
 */
async function narrowTrust(demands, head) {
  if (demands.trust === null) return demands;
  const needsAuditorsForTime = demands.boundsAge && head.policy.quorum === null;
  const keepsAuditors =
    demands.required.includes("audited") || needsAuditorsForTime || (await isAudited(head, demands));
  return { ...demands, owner: undefined, auditors: keepsAuditors ? demands.auditors : [] };
}

/** Whether every pinned auditor cosigned the head, as recently as the caller demands. */
async function isAudited(head, { auditors, now, asOf = 0, maxAge = Infinity }) {
  const earliestAllowed = Math.max(1, asOf, now - maxAge);
  const times = await Promise.all(auditors.map((key) => cosignedAt(head, key, now)));
  return times.every((time) => time !== null && time >= earliestAllowed);
}
