// Reading the files that the user gives, and telling by its content where each one belongs.

import { visible } from "../ui/dom.js";
import { looksLike } from "../verifier/file-kinds.js";
import { Refusal, need } from "../verifier/refusal.js";
import { roughText } from "../verifier/saved-text.js";
import { isTrustFile } from "../verifier/trust.js";
import { kindOf, readTrusted } from "../verifier/verify.js";

const MAX_FILE_BYTES = 1 << 30;
const MAX_POLICY_BYTES = 1 << 20;
const PROOF_KINDS = ["case", "history", "receipt", "credential", "fraud proof"];
const TRUSTED_KINDS = ["trust file", "policy"];
const KEY_KINDS = ["public key", "private key", "signed auditor's statement"];
const ASK_FOR_ORIGINAL = "ask for the file again, and save it without opening it";
// What to do about the kinds of file that mail programs and editors make of the right one.
const REMEDIES = new Map([
  ["case that was saved as text", ASK_FOR_ORIGINAL],
  ["history that was saved as text", ASK_FOR_ORIGINAL],
  ["message with a trust file inside it", "ask for the trust file as an attachment"],
  ["Rich Text document", "save it as plain text, or ask for it as an attachment"],
  ["mail message", "open it in your mail program, and save its attachments"],
  ["ZIP archive", "unpack it, and give the files that are in it"],
]);

/**
 * Resolves to a file's quoted `name`, its `bytes` and `kind`, and the `place` where that kind belongs, or null.
 * A trust file or a policy also has `trusted`, as `readTrusted` gives it, or else the `refusal` of it.
 */
export async function readGiven(file) {
  const name = `“${visible(file.name)}”`;
  need(file.size <= MAX_FILE_BYTES, "unsupported", `${name} is over this page's limit of 1 GiB`);
  let bytes;
  try {
    bytes = new Uint8Array(await file.arrayBuffer());
  } catch {
    throw new Refusal("unreadable", `${name} cannot be read; if it is a folder, give the files that are in it`);
  }

  const given = { name, bytes, kind: recognise(bytes), place: null };
  if (PROOF_KINDS.includes(given.kind)) given.place = "proof";
  if (TRUSTED_KINDS.includes(given.kind)) {
    given.place = "trusted";
    try {
      given.trusted = await readTrusted(bytes);
    } catch (error) {
      given.refusal = error;
    }
  }
  return given;
}

function recognise(bytes) {
  if (isTrustFile(bytes)) return "trust file";
  const kind = kindOf(bytes) ?? looksLike(bytes);
  if (kind !== null) return kind;
  const hasQuorum = /^[ \t]*quorum[ \t]/m.test(roughText(bytes.subarray(0, MAX_POLICY_BYTES)));
  return hasQuorum ? "policy" : null;
}

/**
 * Where files that were given together go, as a Map from "proof", "trusted" or "state" to a file.
 * `held` has the form's files by the same names. `aimedAt` is the box that they were given to, if any.
 * Throws a `Refusal` if that is not clear.
 */
export function placeFiles(files, held, aimedAt) {
  const placed = new Map();
  for (const file of files) {
    const place = files.length === 1 ? placeAlone(file, held, aimedAt) : placeAmong(file, files);
    const clash = `${placed.get(place)?.name} and ${file.name} fit the same place; give only one of them`;
    need(!placed.has(place), "malformed", clash);
    placed.set(place, file);
  }

  // A file that came along with the evidence must never take the place of the one that the user trusts.
  const offered = placed.get("trusted");
  if (offered && held.trusted?.trusted && !(aimedAt === "trusted" && files.length === 1)) {
    const isSame = roughText(offered.bytes) === roughText(held.trusted.bytes);
    const advice = `to trust it instead, remove ${held.trusted.name} first`;
    need(isSame, "malformed", `${offered.name} is a second ${offered.kind}, so nothing was taken; ${advice}`);
  }
  return placed;
}

function placeAlone(file, held, aimedAt) {
  // Any file can be a state, even one that looks like a proof or a policy.
  const isMissingElsewhere = file.place !== null && !held[file.place];
  if (aimedAt === "state" && !isMissingElsewhere) return "state";
  if (file.place !== null) return file.place;
  const keyAdvice = "if you mean to pin a public key, give it to its own field under “More checks”";
  need(!KEY_KINDS.includes(file.kind), "malformed", `${file.name} is a ${file.kind}; ${keyAdvice}`);
  // It takes a place, so that no verdict on an earlier file can seem to be about this one.
  if (aimedAt) return aimedAt;
  return held.proof && !held.trusted ? "trusted" : "proof";
}

function placeAmong(file, files) {
  if (file.place !== null) return file.place;
  const takesState = files.some(({ kind }) => kind === "receipt" || kind === "history");
  const isState = takesState && !KEY_KINDS.includes(file.kind);
  const advice = REMEDIES.has(file.kind) ? "" : "; give the others without it";
  need(isState, "malformed", wrongFileWords(file, "a case or a trust file") + advice);
  return "state";
}

/** Whether a file is a proof, a trust file, a policy or a key, which a state seldom is. */
export const isOwnKind = (file) => file.place !== null || KEY_KINDS.includes(file.kind);

/** Says that a file is not what was wanted, and what it looks like. */
export function wrongFileWords({ name, bytes, kind }, wanted) {
  if (bytes.length === 0) return `${name} is empty`;
  if (kind === null) return `${name} is not ${wanted}, or its start is damaged`;
  const remedy = REMEDIES.has(kind) ? `; ${REMEDIES.get(kind)}` : "";
  return `${name} is not ${wanted}: it looks like a ${kind}${remedy}`;
}
