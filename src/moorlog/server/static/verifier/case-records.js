// The records that a case discloses, and what it shows of those that it does not.

import { isCount, isHash, isId, objectOf } from "./bodies.js";
import { fromUtf8, same, utf8 } from "./bytes.js";
import { canonicalJson, readJson } from "./json.js";
import { openRecord, recordCommitment } from "./record.js";
import { isLaterFormat, need, unlessRefused } from "./refusal.js";
import { digestOf } from "./state.js";
import { quoted } from "./words.js";

export const ERASURE_FORMAT = "moorlog/erasure/v1";

const isErasedTip = objectOf({ entry_id: isHash, run_id: isId, sequence: isCount });
const isErasure = objectOf({ erased: (tips) => Array.isArray(tips) && tips.length > 0 && tips.every(isErasedTip) });

/**
 * Check a case's records and declarations of erasure, each against its checkpoint.
 *
 * `byCheckpoint` gives each checkpoint's `status`, with its `record` if it is disclosed, or the `declaration` that
 * erased it. `declarations` are those that count. `byStrangers` name a run whose writer or owner did not sign them.
 */
export async function openCaseRecords(file, { checkpoints, runsById, signedByOwners }) {
  const byIndex = new Map(checkpoints.map((entry) => [entry.index, entry]));
  const disclosed = await openRecords(file.records, byIndex);

  checkAscending(file.erasures, "declarations of erasure");
  const declarations = [];
  const byStrangers = [];
  // By run id, the earliest declaration that counts for each of the run's first checkpoints.
  const erased = new Map([...runsById.keys()].map((run) => [run, []]));
  for (const { index, state } of file.erasures) {
    const declaration = byIndex.get(index);
    const tips = await erasedTips(declaration, index, state);
    const found = tips.map((tip) => findTip(tip, runsById, declaration)).filter(Boolean);
    const entitled = found.filter(
      (tip) => signedByOwners.has(declaration) || tip.body.writer === declaration.body.writer,
    );
    if (entitled.length) declarations.push(declaration);
    if (entitled.length < found.length) byStrangers.push(declaration);
    for (const tip of entitled) {
      const covered = erased.get(tip.run);
      while (covered.length < tip.body.sequence) covered.push(declaration);
    }
  }

  const byCheckpoint = new Map(checkpoints.map((entry) => [entry, stepRecord(entry, disclosed, erased)]));
  return { byCheckpoint, declarations, byStrangers };
}

async function openRecords(carried, byIndex) {
  checkAscending(carried, "records");
  const disclosed = new Map();
  for (const record of carried) {
    const entry = byIndex.get(record.index);
    const stray = `it has a record for entry ${record.index}, which is no checkpoint of the file that commits to one`;
    need(entry && recordCommitment(entry), "record_mismatch", stray);
    disclosed.set(entry, await openRecord(entry, record));
  }
  return disclosed;
}

function checkAscending(items, what) {
  const ascend = items.every(({ index }, at) => at === 0 || items[at - 1].index < index);
  need(ascend, "malformed", `its ${what} are not in the log's order, with at most one for each entry`);
}

/** The tips that a declaration lists. Its checkpoint must anchor exactly this state as a declaration. */
async function erasedTips(declaration, index, state) {
  const fails = `its declaration of erasure at entry ${index} fails`;
  need(declaration, "bad_erasure", `${fails}: that is no checkpoint of the file`);
  const { evidence, state_format: format } = declaration.body;
  const hasDigest = evidence.state_digest === (await digestOf("sha256", state));
  const later = `a declaration of erasure has the format ${format}; upgrade moorlog`;
  need(!hasDigest || !isLaterFormat(format, ERASURE_FORMAT), "unsupported", later);
  const isAnchored = hasDigest && format === ERASURE_FORMAT;
  need(isAnchored, "bad_erasure", `${fails}: ${quoted(declaration.checkpointId)} does not anchor it`);
  const erasure = await unlessRefused(() => readJson(fromUtf8(state, "it"), "it"));
  const isCanonical = isErasure(erasure) && same(utf8(canonicalJson(erasure)), state);
  need(isCanonical, "bad_erasure", `${fails}: it is not a list of tips in canonical JSON`);
  return erasure.erased;
}

/** The checkpoint that a declaration names, or null unless the file has it, logged before the declaration. */
function findTip(tip, runsById, declaration) {
  const entry = runsById.get(tip.run_id)?.checkpoints[tip.sequence - 1];
  const isFound = entry?.id === tip.entry_id && entry.index < declaration.index;
  return isFound ? entry : null;
}

function stepRecord(entry, disclosed, erased) {
  if (disclosed.has(entry)) return { status: "disclosed", record: disclosed.get(entry) };
  if (!recordCommitment(entry)) return { status: entry.body.state_format === ERASURE_FORMAT ? "declaration" : "none" };
  const declaration = erased.get(entry.run)[entry.body.sequence - 1];
  if (declaration) return { status: "erased", declaration };
  return { status: "withheld" };
}
