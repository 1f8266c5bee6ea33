// What a case shows, in plain words. These are the words of moorlog/verify/cases/wording.py.

import { contentGaps, describeContent } from "./case-content.js";
import { attestedGaps } from "./case-quotes.js";
import { firstEntryId } from "./case.js";
import { isEstablished } from "./verdict.js";
import { asOfWords, auditGaps, byWords, newGap, ownerGaps, timeGaps, witnessGaps } from "./wording.js";
import { counted, quoted, utcTime, withCommas } from "./words.js";

// The first line names this many writers, or runs that were forked, and counts the rest.
const MAX_NAMED = 3;

/** What a case shows, from the claims that its verdict has by now. */
export function caseFinding(verdict, opened, demands) {
  const sentences = [];
  let signedGaps;
  let laterEvent;
  if (opened.members.length) {
    sentences.push(describeMembers(verdict, opened), ...describeContent(verdict, opened));
    sentences.push(...describeSources(opened), describeBranches(opened));
    if (demands.writtenBy !== undefined) sentences.push(describeDeadline(verdict, demands.writtenBy));
    signedGaps = ownerGaps(verdict);
    laterEvent = "the group gained a run or a step";
  } else {
    sentences.push(
      `the log ${quoted(verdict.origin)} had no run in the group ${quoted(opened.group)}${asOfWords(verdict)}.`,
      "If the agent logs under keyed names, the group's runs may be there under one, which this cannot show.",
    );
    signedGaps = ownerGaps(verdict, "whose log it is");
    laterEvent = "such a run began";
  }
  sentences.push("Work that the agent never anchored, or anchored under an unrelated name, is not covered.");

  const operatorGaps = [
    ...signedGaps,
    ...auditGaps(verdict),
    ...witnessGaps(verdict),
    ...timeGaps(verdict, demands, "exhaustive", laterEvent),
  ];
  const otherGaps = [];
  if (demands.group === undefined) {
    const missing = "that this is the group you mean, since the sender chose it";
    otherGaps.push(newGap("exhaustive", missing, "name the group with --group"));
  }
  if (opened.outsideBranches === null) {
    otherGaps.push(newGap("branches", "which runs branch from these", "ask the log with `moorlog impact`"));
  }
  otherGaps.push(...contentGaps(verdict, opened), ...attestedGaps(verdict));
  return { statement: sentences.join(" "), operatorGaps, otherGaps };
}

/** The names of those who wrote the members. */
export function describeWriters(members) {
  const writers = [...new Set(members.map((run) => run.checkpoints[0].body.writer))];
  let names = writers.slice(0, MAX_NAMED).map(quoted).join(", ");
  if (writers.length > MAX_NAMED) names += ` and ${counted(writers.length - MAX_NAMED, "other writer")}`;
  return names;
}

function describeMembers(verdict, { group, members }) {
  const checkpointCount = members.reduce((sum, run) => sum + run.length, 0);
  const counts = `${counted(members.length, "run")} with ${counted(checkpointCount, "checkpoint")}`;
  const facts = `${counts} ${byWords(verdict)} ${describeWriters(members)}`;
  const theGroup = `the group ${quoted(group)} in the log ${quoted(verdict.origin)}`;
  if (isEstablished(verdict, "exhaustive")) return `this is every run of ${theGroup}${asOfWords(verdict)}: ${facts}.`;
  return `${theGroup} has ${facts}${asOfWords(verdict)}.`;
}

/** A sentence for each run outside the group that a member forked: how far it went on, and its branches. */
function describeSources({ runs, members }) {
  // By run id, the sequence of its earliest checkpoint that a member forked.
  const forkedAt = new Map();
  for (const { forkSource } of members) {
    if (!forkSource) continue;
    forkedAt.set(forkSource.run, Math.min(forkSource.body.sequence, forkedAt.get(forkSource.run) ?? Infinity));
  }

  const sources = runs.filter((run) => run.role !== "member" && forkedAt.has(run.id));
  const sentences = sources.slice(0, MAX_NAMED).map((run) => describeSource(run, forkedAt.get(run.id)));
  const others = sources.slice(MAX_NAMED);
  if (others.length) {
    const wentOn = others.filter((run) => run.length > forkedAt.get(run.id));
    sentences.push(
      `It also forked ${counted(others.length, "more run")} outside it, of which ${wentOn.length} went on.`,
    );
  }
  return sentences;
}

function describeSource(run, forkedAt) {
  const further = run.length - forkedAt;
  let course = further ? `went on for ${counted(further, "more checkpoint")}` : "went no further";
  const notHeld = run.length - run.checkpoints.length;
  if (notHeld) course += ` (this file leaves out ${withCommas(notHeld)})`;
  const branches = run.branchCount === 1 ? "1 branch" : `${withCommas(run.branchCount)} branches`;
  return (
    `The group forked ${quoted(run.id)}, a run outside it, at checkpoint number ${forkedAt}; ` +
    `that run ${course} and has ${branches}.`
  );
}

function describeBranches({ runs, outsideBranches }) {
  if (outsideBranches === null) return "Its runs have too many branches to list.";
  if (!outsideBranches.size) return "No run outside the group began as a branch of these.";
  const held = runs.filter((run) => run.role === "included" && outsideBranches.has(firstEntryId(run)));
  return (
    `${counted(outsideBranches.size, "run")} outside the group branched from these, ` +
    `of which the file holds ${held.length || "none"} whole.`
  );
}

// The case has met the deadline, so whatever is later than that is a notice.
function describeDeadline(verdict, deadline) {
  const later = verdict.runs.flatMap((run) => run.checkpoints).filter((step) => step.existed_by > deadline);
  const exception = later.length ? `, except ${counted(later.length, "notice")} of erasure or deletion` : "";
  return `Every step existed by ${utcTime(deadline)}${exception}.`;
}
