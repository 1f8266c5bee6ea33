// Cases: all the runs of a group, under one head that ends in an index entry and a seal.
// The numbers are those of "Verifying a case" in docs/reference/formats-cases.md.

import { isId } from "./bodies.js";
import { splitHashes, toHex } from "./bytes.js";
import { checkQuotesBelong } from "./case-quotes.js";
import { openCaseRecords } from "./case-records.js";
import { openEarlierHeads } from "./case-times.js";
import { asGroup, branchesKey, endsAsGroup, groupKey, isListOf, namesakeOf } from "./groups.js";
import { lookUp } from "./merkle.js";
import { MsgpackReader } from "./msgpack-file.js";
import { checkLabels } from "./provenance.js";
import { checking, need } from "./refusal.js";
import { Runs, lineParentId, replay } from "./rules.js";
import { checkEnd, checkGrantsEnd, checkRunEnd, openEntries, rootAt, runKey } from "./seals.js";
import { quoted } from "./words.js";

export const CASE_FAMILY = "moorlog/case/";
// If the members have more branches than this in all, the file lists none of them.
export const MAX_LISTED_BRANCHES = 100_000;
const ROLES = ["member", "included", "source"];

/** A case's parts, none of them checked yet. */
function parseCase(bytes) {
  const reader = new MsgpackReader(bytes);
  const { uint, str, bin, entries } = reader;
  const runProof = () => reader.tuple({ id: str, role: str, mapProof: bin, branchesProof: bin, branchIds: bin });
  const file = reader.file("moorlog/case/v1", {
    group: str,
    head: bin,
    entries,
    hashes: bin,
    grants_proof: bin,
    group_proof: bin,
    namesake_proof: bin,
    runs: () => reader.array(runProof),
    earlier_heads: () => reader.array(() => reader.tuple({ note: bin, proof: bin })),
    records: () => reader.array(() => reader.tuple({ index: uint, key: bin, top: bin, disclosures: bin })),
    erasures: () => reader.array(() => reader.tuple({ index: uint, state: bin })),
    quotes: () => reader.array(() => reader.tuple({ quote: bin, collaterals: () => reader.array(bin) })),
  });
  reader.expect(file.runs.every(({ role }) => ROLES.includes(role)));
  need(isId(file.group) && endsAsGroup(file.group), "malformed", "its group is no prefix that ends in `/` or `@`");
  return file;
}

/**
 * A case that holds together. Each of its `runs` has an `id`, a `role`, its `checkpoints` in the file, the
 * `forkSource` that it forked, if any, and the `length`, `branchCount` and `branchIds` that the log gives it.
 * `outsideBranches` are the entry ids of the members' branches that are no members, or null if they are too many.
 */
export async function openCase(bytes, policy) {
  // 1 and 2. The index has a list for the group, a log of the policy signed the head, and every entry is under it.
  const file = parseCase(bytes);
  const group = asGroup(file.group);
  const { head, entries } = await openEntries(file, policy);

  // 3. The head's own last entries are an index entry and a seal. Under older ones, a run could be hidden.
  const mapRoot = rootAt(entries.pop(), "seal", head.size - 1n, head);
  const indexRoot = rootAt(entries.pop(), "index", head.size - 2n, head);

  // 4. The other entries obey the rules.
  const replayed = await checking("linked", "not_linked", () => replayCase(head, entries));
  const { grants, checkpoints, byId, runsById } = replayed;
  const allRuns = [...runsById.values()];

  // 5. The runs of the group are exactly those that the index lists.
  await checking("exhaustive", "not_exhaustive", async () => {
    await checkGroupList(file, allRuns, indexRoot);
    const namesake = namesakeOf(group);
    await checkRunEnd(namesake, runsById.get(namesake)?.checkpoints.at(-1), mapRoot, file.namesake_proof);
  });

  // 6. Each run has a reason to be here.
  const runs = await checking("linked", "not_linked", () => runsWithRoles(file, allRuns));
  const members = runs.filter(({ role }) => role === "member");

  // 7. The seal gives the end of the grant chain, and of each run.
  await checking("sealed", "not_sealed", async () => {
    await checkGrantsEnd(grants, mapRoot, file.grants_proof);
    for (const run of runs) run.length = await sealedLength(run, mapRoot);
  });

  // 8. The index gives each run's branches.
  const listsBranches = await checking("branches", "not_exhaustive", () =>
    readBranches(runs, allRuns, byId, indexRoot),
  );
  let outsideBranches = null;
  if (listsBranches) {
    outsideBranches = new Set(members.flatMap((run) => run.branchIds));
    for (const run of members) outsideBranches.delete(firstEntryId(run));
  }

  // 9. Each earlier head is of this same log, as it was before.
  const earlierHeads = await openEarlierHeads(file.earlier_heads, head, checkpoints);

  // 10 and 11. Each record, and each declaration of erasure, is the one that its checkpoint anchors.
  const records = await openCaseRecords(file, replayed);

  // 12. Each quote is one that a member names.
  await checkQuotesBelong(file.quotes, members.flatMap((run) => run.checkpoints));
  return { file, group, head, grants, checkpoints, runs, members, outsideBranches, earlierHeads, records };
}

export const firstEntryId = (run) => run.checkpoints[0].id;

/** Apply the rules of history, and gather each run's checkpoints, in the order in which the runs started. */
async function replayCase(head, entries) {
  const rules = new Runs();
  const runsById = new Map();
  const signedByOwners = new Set();
  const replayed = await replay(head.origin, entries, (entry, grant) => {
    rules.add(entry);
    const parent = rules.byId.get(lineParentId(entry));
    checkLabels(entry, parent ? [parent] : [], grant);
    if (grant.access === "OWNER") signedByOwners.add(entry);
    if (!runsById.has(entry.run)) runsById.set(entry.run, { id: entry.run, checkpoints: [], forkSource: parent });
    runsById.get(entry.run).checkpoints.push(entry);
  });
  return { ...replayed, byId: rules.byId, runsById, signedByOwners };
}

async function checkGroupList({ group, group_proof: proof }, allRuns, indexRoot) {
  const firstIds = allRuns.filter((run) => run.id.startsWith(group)).map(firstEntryId);
  const leaf = await lookUp(indexRoot, await groupKey(group), proof);
  need(
    await isListOf(leaf, firstIds),
    "verification_failed",
    `the file's runs in ${quoted(group)} are not those that the log's index lists: ` +
      `the file has ${firstIds.length}, and the index has ${leaf?.length ?? 0}`,
  );
}

/** The runs that have a role, each with that and its `proof`. All other runs must be ancestry. */
function runsWithRoles(file, allRuns) {
  const isMember = (run) => run.id.startsWith(file.group) || run.id === namesakeOf(file.group);
  const includedIds = new Set(file.runs.filter(({ role }) => role === "included").map(({ id }) => id));
  const sourceIds = new Set(allRuns.filter(isMember).map((run) => run.forkSource?.run));
  const forked = new Set(allRuns.map((run) => run.forkSource));

  const runs = [];
  for (const run of allRuns) {
    const last = run.checkpoints.at(-1);
    if (isMember(run)) {
      runs.push({ ...run, role: "member" });
    } else if (includedIds.has(run.id)) {
      runs.push({ ...run, role: "included" });
    } else {
      need(forked.has(last), "verification_failed", `it holds entry ${last.index}, which none of its runs came from`);
      if (sourceIds.has(run.id)) runs.push({ ...run, role: "source" });
    }
  }
  const isListed = (run, at) => run.id === file.runs[at].id && run.role === file.runs[at].role;
  const agree = runs.length === file.runs.length && runs.every(isListed);
  need(agree, "verification_failed", "its list of runs is not the one that its entries give");
  return runs.map((run, at) => ({ ...run, proof: file.runs[at] }));
}

/** A run's length by the seal. Only a source may go on past what the file holds. */
async function sealedLength({ id, role, checkpoints, proof }, mapRoot) {
  const sealed = await lookUp(mapRoot, await runKey(id), proof.mapProof);
  if (role === "source" && sealed !== null && sealed.length > checkpoints.length) return Number(sealed.length);
  checkEnd(`run ${quoted(id)}`, checkpoints.at(-1), checkpoints.length, sealed);
  return checkpoints.length;
}

/** Give each run its `branchCount` and `branchIds`. Resolves to whether the file lists the members' branches. */
async function readBranches(runs, allRuns, byId, indexRoot) {
  const leaves = new Map();
  let memberBranchCount = 0;
  for (const run of runs) {
    const leaf = await lookUp(indexRoot, await branchesKey(run.id), run.proof.branchesProof);
    leaves.set(run, leaf);
    run.branchCount = Number(leaf?.length ?? 0);
    if (run.role === "member") memberBranchCount += run.branchCount;
  }
  const areListed = memberBranchCount <= MAX_LISTED_BRANCHES;

  const shownByRun = shownBranches(allRuns, byId);
  const firstIds = new Set(allRuns.map(firstEntryId));
  for (const run of runs) {
    const shown = shownByRun.get(run.id);
    const named = `run ${quoted(run.id)}`;
    if (run.role !== "member" || !areListed) {
      need(
        !run.proof.branchIds.length,
        "verification_failed",
        `it lists branches of ${named}, where a case lists none`,
      );
      const tooFew = `the index gives ${named} fewer branches than the file itself holds`;
      need(run.branchCount >= shown.size, "verification_failed", tooFew);
      run.branchIds = [];
      continue;
    }

    run.branchIds = splitHashes(run.proof.branchIds).map(toHex);
    need(
      await isListOf(leaves.get(run), run.branchIds),
      "verification_failed",
      `the file's branches of ${named} are not those that the log's index lists: ` +
        `the file has ${run.branchIds.length}, and the index has ${run.branchCount}`,
    );
    const areDistinct = new Set(run.branchIds).size === run.branchIds.length;
    const inFile = run.branchIds.filter((id) => firstIds.has(id));
    const agree = areDistinct && inFile.length === shown.size && inFile.every((id) => shown.has(id));
    need(agree, "verification_failed", `the index's branches of ${named} contradict the file's own entries`);
  }
  return areListed;
}

/** By run id, the branches that the file itself shows, each as the id of its first entry. */
function shownBranches(allRuns, byId) {
  const branches = new Map(allRuns.map((run) => [run.id, new Set()]));
  for (const run of allRuns) {
    const { fork, computation } = run.checkpoints[0].body;
    for (const sourceId of [fork?.source, ...(computation?.inputs ?? [])]) {
      const source = byId.get(sourceId);
      if (source) branches.get(source.run).add(firstEntryId(run));
    }
  }
  return branches;
}
