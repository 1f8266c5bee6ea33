// Proofs about the RFC 6962 tree and about the map that seals commit to. Indexes and sizes are BigInts.

import { same, sha256, toBig, toHex } from "./bytes.js";
import { need } from "./refusal.js";

export const leafHash = (leaf) => sha256([0], leaf);
export const nodeHash = (left, right) => sha256([1], left, right);
const bitLength = (number) => (number ? number.toString(2).length : 0);
const ALTERED = "do not lead to the head's root; something was altered";

/** For each step from a leaf to the root: the sibling's side, and the entries from `first` to `last` below it. */
export function pathSteps(index, size) {
  const steps = [];
  for (let level = 0n; (size - 1n) >> level; level++) {
    const first = ((index >> level) ^ 1n) << level;
    const end = first + (1n << level);
    if (first < size) steps.push({ onLeft: first < index, first, last: (end < size ? end : size) - 1n });
  }
  return steps;
}

/** The leaf's hash and each one above it, up to the root that this path gives. */
export async function climb(leaf, index, size, path) {
  need(index < size, "verification_failed", `index ${index} is outside a tree of size ${size}`);
  const steps = pathSteps(index, size);
  need(path.length === steps.length, "verification_failed", `the path has ${path.length} hashes, not ${steps.length}`);
  const nodes = [await leafHash(leaf)];
  for (const [at, { onLeft }] of steps.entries()) {
    nodes.push(await (onLeft ? nodeHash(path[at], nodes[at]) : nodeHash(nodes[at], path[at])));
  }
  return nodes;
}

export async function checkInclusion(leaf, index, path, head) {
  const root = (await climb(leaf, index, head.size, path)).at(-1);
  need(same(root, head.root), "verification_failed", `the entry, its index and its path ${ALTERED}`);
}

/**
 * Check the one proof of many `leaves`, each an `index` and a `leaf`, as "The inclusion proof" in
 * docs/reference/formats-proofs.md does.
 */
export async function checkInclusions(leaves, hashes, head) {
  const ascend = leaves.every(({ index }, at) => index < (leaves[at + 1]?.index ?? head.size));
  need(leaves.length && ascend, "verification_failed", `the indexes do not ascend within a tree of size ${head.size}`);
  const waiting = new Map();
  const last = head.size - 1n;
  let used = 0;
  function nextHash() {
    used += 32;
    return hashes.subarray(used - 32, used);
  }
  for (const [at, { index, leaf }] of leaves.entries()) {
    const next = leaves[at + 1];
    const height = BigInt(next ? bitLength(index ^ next.index) - 1 : bitLength(last));
    let node = await leafHash(leaf);
    for (let level = 0n; level < height; level++) {
      const left = waiting.get(level);
      if (waiting.delete(level)) node = await nodeHash(left, node);
      else if ((index >> level) & 1n) node = await nodeHash(nextHash(), node);
      else if (index >> level < last >> level) node = await nodeHash(node, nextHash());
    }
    waiting.set(height, node);
  }
  const holds = used === hashes.length && waiting.size === 1 && same([...waiting.values()][0], head.root);
  need(holds, "verification_failed", `the entries, their indexes and their proof ${ALTERED}`);
}

/** Whether the tree of `head` starts with the one of this size, above 0, and root, as in RFC 9162, 2.1.4.2. */
export async function isPrefix(size, root, head, proof) {
  if (size >= head.size) return size === head.size && !proof.length && same(root, head.root);
  const isPowerOfTwo = (size & (size - 1n)) === 0n;
  const [start, ...path] = isPowerOfTwo ? [root, ...proof] : proof;
  let older = start;
  let newer = start;
  let index = size - 1n;
  let last = head.size - 1n;
  function up() {
    index >>= 1n;
    last >>= 1n;
  }
  while (index & 1n) up();
  for (const hash of path) {
    if (last === 0n) return false;
    if (index & 1n || index === last) {
      older = await nodeHash(hash, older);
      newer = await nodeHash(hash, newer);
      while (index && !(index & 1n)) up();
    } else {
      newer = await nodeHash(newer, hash);
    }
    up();
  }
  return proof.length > 0 && last === 0n && same(older, root) && same(newer, head.root);
}

/** The `length` and `tip` that the map with this root has for a key, or null if it provably has none. */
export async function lookUp(root, key, proof) {
  need(proof.length >= 72 && (proof.length - 72) % 34 === 0, "verification_failed", "the map proof is cut short");
  const bitOf = (bytes, bit) => (bytes[bit >> 3] >> (7 - (bit & 7))) & 1;
  const found = proof.subarray(0, 32);
  let node = await sha256([0], proof.subarray(0, 72));
  let below = 256;
  for (let at = 72; at < proof.length; at += 34) {
    const bit = proof[at] * 256 + proof[at + 1];
    const other = proof.subarray(at + 2, at + 34);
    const follows = bit < below && bitOf(key, bit) === bitOf(found, bit);
    need(follows, "verification_failed", "the map proof does not follow the bits of the key that was asked for");
    const children = bitOf(key, bit) ? [other, node] : [node, other];
    node = await sha256([1], proof.subarray(at, at + 2), ...children);
    below = bit;
  }
  need(same(node, root), "verification_failed", "the map proof does not lead to the seal's root");
  return same(found, key) ? { length: toBig(proof.subarray(32, 40)), tip: toHex(proof.subarray(40, 72)) } : null;
}
