// The rules about what a checkpoint is made from: its inputs, its reads, and the labels that they carry.

import { obey } from "./rules.js";

const labelsOf = (entry) => entry.body.computation?.labels ?? {};

/** The entry ids of a checkpoint's inputs, and of the writes that it read. */
function usedIds({ computation: { inputs = [], reads = [] } = {} }) {
  return [...inputs, ...reads.flatMap((read) => read.saw ?? [])];
}

export const parentIds = (body) => [...new Set([body.previous ?? [], body.fork?.source ?? [], usedIds(body)].flat())];

/** `parents` may be only some of the checkpoint's. */
export function checkLabels(entry, parents, grant) {
  const { confidentiality = [], declassified = [], endorsed = [], integrity = [] } = labelsOf(entry);
  const within = (labels = [], allowed = []) => labels.every((label) => allowed.includes(label));
  obey(entry, within(declassified, grant.declassify), "its writer may not declassify that label");
  obey(entry, within(endorsed, grant.endorse), "its writer may not endorse that label");
  for (const parent of parents) {
    const inherited = labelsOf(parent).confidentiality;
    obey(entry, parent.run === entry.run || within(inherited, grant.clearance), "its writer lacks the clearance");
    obey(entry, within(inherited, [...confidentiality, ...declassified]), "it drops a label that it inherits");
  }
  const unendorsed = integrity.filter((label) => !endorsed.includes(label));
  const earned = parents.length
    ? parents.every((parent) => within(unendorsed, labelsOf(parent).integrity))
    : !unendorsed.length || parentIds(entry.body).length > 0;
  obey(entry, earned, "it claims an integrity label that not all that it came from has");
}

/** A place in a document. `writers` counts, by entry id, the writes that are visible here or below. */
class WriteTree {
  children = new Map();
  writers = new Map();
  whole = null;

  downTo({ id, type = null, path = [] }) {
    let place = this;
    return [JSON.stringify([id, type]), ...path].map((step) => {
      if (!place.children.has(step)) place.children.set(step, new WriteTree());
      return (place = place.children.get(step));
    });
  }

  add(entry) {
    for (const address of entry.body.computation?.writes ?? []) {
      const places = this.downTo(address);
      const own = places.at(-1);
      const changes = [...[...own.writers].map(([writer, count]) => [writer, -count]), [entry.id, 1]];
      for (const { writers } of places) {
        for (const [writer, change] of changes) {
          writers.set(writer, (writers.get(writer) ?? 0) + change);
          if (!writers.get(writer)) writers.delete(writer);
        }
      }
      own.children.clear();
      own.whole = entry.id;
    }
    return this;
  }

  /** The entry ids of the writes that a read of this address would see. */
  visible(address) {
    const places = this.downTo(address);
    return [places.findLast((place) => place.whole)?.whole ?? [], [...places.at(-1).writers.keys()]].flat();
  }
}

/** Every rule of provenance, for checkpoints that are added in order and have all their parents among them. */
export class Provenance {
  parents = new Set();
  #writes = new WriteTree();

  add(entry, earlier, grant) {
    const parents = parentIds(entry.body).map((id) => earlier.get(id));
    obey(entry, parents.every(Boolean), "a checkpoint that it was made from is missing");
    const { reads = [], fresh } = entry.body.computation ?? {};
    for (const read of reads) {
      const saw = new Set(read.saw);
      for (const seen of [...saw].map((id) => earlier.get(id))) {
        seen.writes ??= new WriteTree().add(seen);
        obey(entry, seen.writes.visible(read).length > 0, "a read names a checkpoint that did not write there");
      }
      const current = !fresh || this.#writes.visible(read).every((id) => saw.has(id));
      obey(entry, current, "a read that must be fresh is stale");
    }
    checkLabels(entry, parents, grant);
    this.#writes.add(entry);
    for (const parent of parents) this.parents.add(parent);
  }
}

/** `whole` says that the file's checkpoints have all been through a `Provenance`. */
export function claimProvenance(verdict, checkpoints, whole, { owner }) {
  const others = checkpoints.filter((entry) => entry.run !== verdict.run_id).length;
  const uses = (field) => checkpoints.some((entry) => entry.body.computation?.[field]);
  const found = others
    ? `every checkpoint that its writers say the run came from is here and within the rules: ${others} in other runs`
    : "by its writer's word, the run came from no other";
  const parts = [
    whole ? found : "it takes a run's history with its inputs",
    whole && others > 0 && !owner && "who could write them is the operator's word",
    whole && uses("fresh") && !("audited" in verdict.established) && "that reads were fresh is the operator's word",
    uses("attestation") && "an attestation is named by its digest, and is not verified",
  ];
  verdict[whole ? "established" : "not_checked"].provenance = parts.filter(Boolean).join("; ");
}
