// Histories: a whole run, its tip alone, or its absence, under one sealed head.

import { Refusal, fromHex, fromUtf8, need, quoted, sha256, utf8 } from "./bytes.js";
import { boundTime, claimAudited, claimSigned, claimState, claimWitnessed } from "./claims.js";
import { findSubject, nameSubject, newVerdict, utcTime } from "./claims.js";
import { isSignedBy, parseEntry } from "./entry.js";
import { openOwnHead } from "./head.js";
import { parseHistory } from "./history-file.js";
import { checkInclusions, lookUp } from "./merkle.js";
import { Provenance, checkLabels, claimProvenance } from "./provenance.js";
import { Grants, Runs, checkAlone, obey } from "./rules.js";

async function forClaim(claim, check) {
  try {
    return await check();
  } catch (error) {
    throw error instanceof Refusal ? new Refusal(`not_${claim}`, `${claim} fails: ${error.message}`) : error;
  }
}

async function openHistory(bytes, policy) {
  // 1. A log of the policy signed the head, and every entry is under it.
  const file = parseHistory(bytes);
  const head = await openOwnHead(fromUtf8(file.head, "the head"), policy);
  await checkInclusions(file.entries, file.hashes, head);
  const entries = [];
  for (const [index, leaf] of file.entries) entries.push(await parseEntry(leaf, index));

  // 2. The head's own last entry is a seal. Under an older one, the run's end could be hidden.
  const { kind, index, body: seal } = entries.pop();
  const inPlace = kind === "seal" && index === head.size - 1n && BigInt(seal.index) === index;
  need(inPlace && seal.origin === head.origin, "not_sealed", "the head's last entry is not a seal made for that place");

  // 3 and 4. The entries obey the rules, in the log's order, so each is judged by the grants before it.
  const { grants, checkpoints } = await forClaim("linked", () => replay(file, head.origin, entries));
  const own = checkpoints.filter((entry) => entry.run === file.run);

  // 5. The seal gives the ends of exactly these two chains.
  await forClaim("sealed", async () => {
    const [root, runKey] = [fromHex(seal.root), await sha256([1], utf8(file.run))];
    checkEnd("the grant chain", grants.at(-1), grants.length, await lookUp(root, await sha256([0]), file.grants_proof));
    checkEnd("the run", own.at(-1), own.at(-1)?.body.sequence, await lookUp(root, runKey, file.run_proof));
  });
  return { file, head, grants, checkpoints, own };
}

async function replay({ run, scope }, origin, entries) {
  const starts = entries[0]?.kind === "genesis" && entries[0].index === 0n;
  need(starts, "bad_entry", "the history does not start with the log's genesis entry");
  const [grants, runs, provenance, checkpoints] = [new Grants(), new Runs(), new Provenance(), []];
  for (const entry of entries) {
    obey(entry, entry.body.origin === origin, "it is meant for another log");
    if (entry.kind !== "checkpoint") {
      await grants.add(entry);
      continue;
    }
    const [grant, before] = [await grants.writer(entry), checkpoints.at(-1)];
    if (scope === "latest") {
      obey(entry, !before && entry.run === run, "a proof of the latest checkpoint holds no other");
      checkAlone(entry);
    } else if (scope === "whole") {
      runs.add(entry);
      obey(entry, (entry.body.previous ?? entry.body.fork?.source) === before?.id, "it is not in the run's line");
      checkLabels(entry, before ? [before] : [], grant);
    } else {
      provenance.add(entry, runs.byId, grant);
      runs.add(entry);
    }
    checkpoints.push(entry);
  }
  const strays = scope === "inputs" ? checkpoints.filter((it) => !provenance.parents.has(it)) : checkpoints.slice(-1);
  for (const entry of strays) obey(entry, entry.run === run, `nothing of run ${quoted(run)} comes from it`);
  return { grants: grants.links, checkpoints };
}

function checkEnd(name, last, length, sealed) {
  const ours = last ? `ends it at entry ${last.id}, number ${length}` : "has none of it";
  const theirs = sealed ? `ends it at ${sealed.tip}, number ${sealed.length}` : "has no such chain";
  const agree = last ? sealed?.tip === last.id && sealed.length === BigInt(length) : !sealed;
  need(agree, "not_sealed", `for ${name}, the file ${ours}, and the seal ${theirs}`);
}

export async function verifyHistory(bytes, policy, demands) {
  // 1. The file holds together.
  const history = await openHistory(bytes, policy);
  const { file, head, own } = history;
  const verdict = newVerdict(!own.length ? "absence" : file.scope === "latest" ? "latest" : "history", head);

  // 2. It is about what the caller asked about.
  const subject = findSubject(demands, file.run, own);
  if (subject) nameSubject(verdict, subject);
  describe(verdict, history);

  // 3. Others vouch for the head.
  claimWitnessed(verdict, head, demands);
  const auditedAt = await claimAudited(verdict, head, demands);
  boundTime(verdict, subject, head, demands);

  // 4. The pinned keys wrote it, and it anchors the given state.
  await claimWriters(verdict, history, demands);
  await claimState(verdict, subject, demands);
  claimProvenance(verdict, history.checkpoints, file.scope === "inputs" && own.length > 0, demands);

  // 5. Together, that may be the whole story.
  const lacking = ["signed", "linked", "sealed", "audited"].filter((claim) => !(claim in verdict.established));
  if (verdict.kind !== "history") {
    verdict.not_checked.complete = "it takes a run's whole history";
  } else if (lacking.length) {
    verdict.not_checked.complete = `it also takes these claims: ${lacking.join(", ")}`;
  } else if (verdict.status) {
    verdict.established.complete = `this is all of the run, which its writer closed as ${verdict.status}`;
  } else if (demands.max_age !== undefined) {
    verdict.as_of = auditedAt;
    verdict.established.complete = `this is all of the run as of ${utcTime(auditedAt)}; it is still open`;
  } else {
    verdict.not_checked.complete = "the run is open, so it takes a maximum age";
  }
  return verdict;
}

/** Record what opening the history established. */
function describe(verdict, { file, head, checkpoints, own }) {
  const { established, not_checked: notChecked } = verdict;
  const tip = own.at(-1)?.body;
  Object.assign(verdict, { run_id: file.run, length: tip?.sequence ?? 0, status: tip?.status, forked_from: [] });
  established.logged = `${file.entries.length} entries of ${head.size} in ${head.origin}`;
  const end = tip ? `the tip is ${tip.evidence.checkpoint_id}` : "there is no such run";
  established.sealed = `by the operator's seal at size ${head.size}, ${end}`;
  if (verdict.kind !== "history") {
    notChecked.linked = tip ? "the file holds only the run's tip" : "the run has no checkpoints";
    return;
  }
  const byId = new Map(checkpoints.map((entry) => [entry.id, entry.body]));
  for (let body = own[0].body; body; body = byId.get(body.previous ?? body.fork?.source)) {
    if (body.fork) verdict.forked_from.push(byId.get(body.fork.source).evidence.checkpoint_id);
  }
  const source = verdict.forked_from.length ? `, forked from ${verdict.forked_from[0]}` : "";
  established.linked = (own.length > 1 ? `checkpoints 1 to ${own.length}, with no gap` : "its one checkpoint") + source;
}

async function claimWriters(verdict, { grants, own }, demands) {
  const { owner, signers } = demands;
  const founded = !owner || (await isSignedBy(grants[0], owner));
  need(founded, "claim_missing", `the log's first entry is not signed by the pinned owner ${quoted(owner?.label)}`);
  if (!owner && !signers.length) {
    verdict.not_checked.signed = "no signer or owner is pinned";
    return;
  }
  if (signers.length) {
    need(own.length, "claim_missing", "a proof of absence holds nothing for a signer to sign; pin only the owner");
    await claimSigned(verdict, own, demands);
  } else if (!own.length) {
    verdict.established.signed = `the log's first entry, by ${owner.label}; the run has no entries`;
  } else {
    const caveat = "audited" in verdict.established ? "" : "; that no revocation is hidden is the operator's word";
    verdict.established.signed = `by ${own[0].body.writer}, under grants from ${owner.label}${caveat}`;
  }
  if (verdict.kind === "latest") verdict.established.signed = `the tip only, ${verdict.established.signed}`;
}
