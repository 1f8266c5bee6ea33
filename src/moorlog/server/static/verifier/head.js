// Signed tree heads (C2SP tlog-checkpoint) and their cosignatures (C2SP tlog-cosignature).

import { fromBase64, fromDecimal, join, toBig, toHex, u64, utf8 } from "./bytes.js";
import { COSIGNATURE, ECDSA, ED25519, checkName, verifies } from "./keys.js";
import { logKeysOf, meetsQuorum } from "./policy.js";
import { WrongPolicy, need } from "./refusal.js";
import { quoted } from "./words.js";

// A cosignature counts as "from the future" only past this, since no two clocks agree exactly.
export const CLOCK_SKEW_SECONDS = 60;

export function parseSignature(line) {
  const [dash, name, encoded, ...more] = line.split(" ");
  need(dash === "—" && encoded && !more.length, "malformed", "a signature line has the form '— name base64'");
  checkName(name, Infinity);
  const data = fromBase64(encoded, `the signature by ${quoted(name)}`);
  need(data.length > 4, "malformed", `the signature by ${quoted(name)} is too short`);
  return { name, id: toHex(data.subarray(0, 4)), value: data.subarray(4) };
}

/** What a head says. Nothing in it is believed until `openHead`. */
export function parseHead(note) {
  need(utf8(note).length <= 1 << 19, "malformed", "the head is over the limit of 512 KiB");
  need(!/[\x00-\x09\x0b-\x1f]/.test(note) && note.isWellFormed(), "malformed", "the head holds a control character");
  const blank = note.lastIndexOf("\n\n");
  const lines = note.slice(0, blank).split("\n");
  const signatureLines = note.slice(blank + 2).split("\n");
  const afterLastLine = signatureLines.pop();
  const isSigned = blank >= 0 && afterLastLine === "" && signatureLines.length > 0;
  need(isSigned, "malformed", "the head has no signatures; is it cut short?");
  need(signatureLines.length <= 100, "malformed", "the head is over the limit of 100 signatures");
  need(lines.length >= 3 && lines.every(Boolean), "malformed", "a head starts with its origin, size and root hash");
  need(utf8(lines[0]).length <= 255, "malformed", "the head's origin is over the limit of 255 bytes");
  return {
    origin: lines[0],
    size: fromDecimal(lines[1], "the head's size"),
    root: fromBase64(lines[2], "the head's root", 32),
    extended: lines.length > 3,
    text: note.slice(0, blank + 1),
    signatures: signatureLines.map(parseSignature),
  };
}

export const namesKey = (line, key) => line.name === key.name && line.id === key.id;

/** What a key signs (C2SP tlog-cosignature, "Ed25519 signed message" and "ML-DSA-44 signed message"). */
function signedMessage(head, key, time) {
  if (key.type === ED25519) return utf8(head.text);
  if (key.type === COSIGNATURE) return utf8(`cosignature/v1\ntime ${time}\n${head.text}`);
  const name = utf8(key.name);
  const origin = utf8(head.origin);
  const subtree = join(u64(0), u64(head.size), head.root);
  return join(utf8("subtree/v1\n\0"), [name.length], name, u64(time), [origin.length], origin, subtree);
}

/** The times of a key's signatures on the head, 0 where they state none. A line that does not verify is refused. */
async function signedTimes(head, key) {
  const timeBytes = key.type === ED25519 ? 0 : 8;
  const times = [];
  for (const { value } of head.signatures.filter((line) => namesKey(line, key))) {
    const time = toBig(value.subarray(0, timeBytes));
    const holds = time < 1n << 63n && (await verifies(key, signedMessage(head, key, time), value.subarray(timeBytes)));
    need(holds, "verification_failed", `the signature by ${quoted(key.label)} does not match the head`);
    times.push(Number(time));
  }
  return times;
}

/** A head that a log of the policy signed. `logKeys` are the keys that did. */
export async function openHead(note, policy) {
  const head = parseHead(note);
  const known = logKeysOf(policy, head.origin);
  if (!known.length) throw new WrongPolicy("unknown_log", `the policy lists no log named ${quoted(head.origin)}`);
  const logKeys = known.filter((key) => head.signatures.some((line) => namesKey(line, key)));
  if (!logKeys.length) {
    throw new WrongPolicy(
      "verification_failed",
      `the head is not signed by a key that the policy has for ${quoted(head.origin)}; ` +
        "if the log has rotated its key, get a new trust file or `log` line from a source that you trust",
    );
  }
  for (const key of logKeys) {
    need(key.type !== ECDSA, "unsupported", "the log signed with ECDSA, which only `moorlog verify` checks");
    await signedTimes(head, key);
  }
  const witnessTimes = new Map();
  for (const [name, key] of policy.witnesses) witnessTimes.set(name, await signedTimes(head, key));
  return { ...head, policy, logKeys, witnessTimes };
}

/** As `openHead`, for a head that must be of a moorlog log. */
export async function openOwnHead(note, policy) {
  const head = await openHead(note, policy);
  need(!head.extended, "verification_failed", "the head has extension lines, which a moorlog head never has");
  return head;
}

function newestNotInFuture(times, now) {
  const allowed = times.filter((time) => time <= now + CLOCK_SKEW_SECONDS);
  return allowed.length ? Math.max(...allowed) : null;
}

/** The newest time, not in the future, at which a key cosigned the head, or null. It need not be in the policy. */
export async function cosignedAt(head, key, now) {
  return newestNotInFuture(await signedTimes(head, key), now);
}

/** When an auditor cosigned the head, or null if it did not, stated no time, or is the log itself. */
export async function auditedAt(head, key, now) {
  if (head.logKeys.some((logKey) => logKey.vkey === key.vkey)) return null;
  const time = await cosignedAt(head, key, now);
  return time === 0 ? null : time;
}

/** The `name` and newest `time` of each witness whose cosignature is neither from the future nor too old. */
export function countingWitnesses(head, now, maxAge = Infinity) {
  const witnesses = [];
  for (const [name, times] of head.witnessTimes) {
    const time = newestNotInFuture(times, now);
    if (time !== null && time >= now - maxAge) witnesses.push({ name, time });
  }
  return witnesses;
}

/** The first of the witnesses, in this order of time, that meet the quorum together, or null. */
function firstQuorum(head, now, order) {
  // A cosignature dated 0 states no time.
  const dated = countingWitnesses(head, now).filter(({ time }) => time !== 0);
  const names = [];
  for (const { name, time } of dated.sort(order)) {
    names.push(name);
    if (meetsQuorum(head.policy, names)) return { names, time };
  }
  return null;
}

/** The earliest time by which a quorum had cosigned the head, as `seconds` and their `source`, or null. */
export function quorumCosignedBy(head, now) {
  const quorum = firstQuorum(head, now, (one, other) => one.time - other.time);
  if (quorum === null) return null;
  // A cosignature's time is rounded down, so the bound is the end of its second.
  return { seconds: quorum.time + 1, source: `cosigned by ${quorum.names.join(", ")}` };
}

/** The latest time from which a whole quorum cosigned the head, or null. */
export function quorumReached(head, now) {
  return firstQuorum(head, now, (one, other) => other.time - one.time)?.time ?? null;
}
