// Telling what a file looks like, so that a refusal can say when one was given in another's place.

import { latin1 } from "./bytes.js";
import { Refusal } from "./refusal.js";
import { roughText } from "./saved-text.js";

// Enough to get past the comments at the top of a policy.
const OPENING_BYTES = 1 << 13;

// A file has the first kind whose pattern matches at its start.
const BINARY_KINDS = [
  ["history", /^[\x80-\x8f]\xa6format.moorlog\/history\//s],
  ["case", /^[\x80-\x8f]\xa6format.moorlog\/case\//s],
  ["credential", /^\xd2\x84[\x40-\x59]/],
  // A DER sequence that opens with a status (RFC 3161, section 2.4.2), or with a version (RFC 5280, section 4.1).
  ["time-stamp", /^\x30\x82..\x30\x03\x02\x01[\x00\x01]/s],
  ["certificate", /^\x30\x82..\x30(\x81.|\x82..)\xa0\x03\x02\x01/s],
  ["ZIP archive", /^PK\x03\x04/],
  ["gzip archive", /^\x1f\x8b\x08/],
  ["PDF document", /^%PDF-/],
];
const TEXT_KINDS = [
  // An editor has put a byte-order mark before the file, or has written its first bytes in another encoding.
  ["history that was saved as text", /^.{1,8}format.{1,3}moorlog\/history\//s],
  ["case that was saved as text", /^.{1,8}format.{1,3}moorlog\/case\//s],
  ["receipt", /^c2sp\.org\/tlog-proof@/],
  ["signed auditor's statement", /^moorlog\/auditor\/v[0-9]+\s/],
  ["trust file", /^(#.*\n\s*)*moorlog\/trust\//],
  ["private key", /^(PRIVATE\+KEY\+|-----BEGIN [A-Z ]*PRIVATE KEY-----)/],
  ["public key", /^([^\s+]+\+[0-9a-f]{8}\+\S+\s*$|-----BEGIN PUBLIC KEY-----)/],
  ["certificate", /^-----BEGIN CERTIFICATE-----/],
  ["credential", /^eyJ[\w-]+\.eyJ/],
  ["fraud proof", /^[[{].*"moorlog\/fraud\//s],
  ["head", /^\S+\n[0-9]+\n[A-Za-z0-9+/]{43}=\n/],
  ["policy", /^(#.*\n\s*)*(log \S+\+|witness \S+ \S+\+)/],
  ["web page", /^<(!doctype html|html)/i],
  ["JSON document", /^(\{\s*["}]|\[\s*[[{"])/],
  ["Rich Text document", /^\{\\rtf/],
  ["mail message", /^((Received|Delivered-To|Return-Path): |[a-z-]+: .*\nMIME-Version: )/is],
  ["message with a trust file inside it", /moorlog\/trust\/v[0-9]+;/],
];

/** The kind of file that these bytes start as, such as "receipt", or null. This checks nothing. */
export function looksLike(bytes) {
  const opening = bytes.subarray(0, OPENING_BYTES);
  const octets = latin1(opening);
  for (const [kind, pattern] of BINARY_KINDS) {
    if (pattern.test(octets)) return kind;
  }
  const text = roughText(opening).trimStart();
  for (const [kind, pattern] of TEXT_KINDS) {
    if (pattern.test(text)) return kind;
  }
  return null;
}

/**
 * The refusal of a file that was given as the `role`, or one that says what other kind of file it looks like.
 * A parser's complaint about such a file would mislead, and could quote a secret.
 */
export function nameWrongKind(refusal, bytes, role) {
  const kind = looksLike(bytes);
  if (kind === null || kind === role) return refusal;
  const message = `the file given as the ${role} is not a ${role}; it looks like a ${kind}`;
  return new Refusal(refusal.code, message, { cause: "wrong_kind", given_as: role, looks_like: kind });
}
