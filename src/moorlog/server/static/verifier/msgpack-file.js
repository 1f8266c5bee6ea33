// Binary proof files: one msgpack map with a fixed layout, in which every value has its shortest encoding.

import { fromUtf8, join, latin1, same, toBig, utf8 } from "./bytes.js";
import { need } from "./refusal.js";

// For each type: the first tag that holds a small number itself, how many do, and the tags of 1, 2, 4 and 8 bytes.
const MSGPACK_TYPES = {
  uint: { firstTag: 0x00, smallCount: 128, wideTags: [0xcc, 0xcd, 0xce, 0xcf] },
  str: { firstTag: 0xa0, smallCount: 32, wideTags: [0xd9, 0xda, 0xdb] },
  bin: { firstTag: 0x00, smallCount: 0, wideTags: [0xc4, 0xc5, 0xc6] },
  array: { firstTag: 0x90, smallCount: 16, wideTags: [null, 0xdc, 0xdd] },
  map: { firstTag: 0x80, smallCount: 16, wideTags: [] },
};
// The map's header takes one byte, and the key `format` seven.
const FORMAT_OFFSET = 8;
const MIN_LEAF_BYTES = 64;
const [TAB, LF, CR, SPACE] = [0x09, 0x0a, 0x0d, 0x20];
const WHITE_SPACE = [TAB, LF, CR, SPACE];

/** Whether a file starts by naming a format whose name starts with `family`. */
export function isOfFamily(bytes, family) {
  const opening = latin1(bytes.subarray(0, 64));
  return opening.startsWith("\xa6format", 1) && opening.startsWith(family, FORMAT_OFFSET + 1);
}

/** Whether every LF of a file has become CRLF. Each file has a head, which has an empty line. */
export function hasConvertedLineEnds(bytes) {
  const has = (...wanted) => {
    for (let at = bytes.indexOf(wanted[0]); at >= 0; at = bytes.indexOf(wanted[0], at + 1)) {
      if (wanted.every((byte, offset) => bytes[at + offset] === byte)) return true;
    }
    return false;
  };
  return !has(LF, LF) && has(CR, LF, CR, LF);
}

/** Reads a file's values in order, and refuses it as `malformed` if it does not have them. */
export class MsgpackReader {
  #bytes;
  #at = 0;

  constructor(bytes) {
    this.#bytes = bytes;
  }

  /** The whole file. `fields` has, for each key after `format`, the function that reads its value. */
  file(format, fields) {
    const encoded = join([MSGPACK_TYPES.str.firstTag + format.length], utf8(format));
    const end = FORMAT_OFFSET + encoded.length;
    const namesAnother = this.#bytes.length > end && !same(this.#bytes.subarray(FORMAT_OFFSET, end), encoded);
    need(!namesAnother, "unsupported", `the file is not a ${format}, the only kind that this verifier checks`);

    const readers = Object.entries({ format: () => this.str(), ...fields });
    this.expect(this.#number("map") === BigInt(readers.length));
    const file = {};
    for (const [name, read] of readers) {
      this.expect(this.str() === name);
      file[name] = read();
    }
    // Editors and mail programs add white space to the end of a file.
    this.expect(this.#bytes.subarray(this.#at).every((byte) => WHITE_SPACE.includes(byte)));
    return file;
  }

  uint = () => this.#number("uint");
  bin = () => this.#take(this.#number("bin"));
  str = () => fromUtf8(this.#take(this.#number("str")), "a string in it");

  /** An array of any length, whose items `readItem` reads. */
  array(readItem) {
    const items = [];
    for (let left = this.#number("array"); left > 0n; left--) items.push(readItem());
    return items;
  }

  /** An array with one item for each of `fields`, as an object with their names. */
  tuple(fields) {
    const readers = Object.entries(fields);
    this.expect(this.#number("array") === BigInt(readers.length));
    return Object.fromEntries(readers.map(([name, read]) => [name, read()]));
  }

  /** The file's entries, each an `index` and a `leaf`. */
  entries = () =>
    this.array(() => {
      const entry = this.tuple({ index: this.uint, leaf: this.bin });
      this.expect(entry.leaf.length >= MIN_LEAF_BYTES);
      return entry;
    });

  expect(condition) {
    need(condition, "malformed", "it does not have the layout of its format; was it cut short, or saved as text?");
  }

  #take(length) {
    this.expect(length <= this.#bytes.length - this.#at);
    const start = this.#at;
    this.#at += Number(length);
    return this.#bytes.subarray(start, this.#at);
  }

  /** A value's number, or its length. */
  #number(type) {
    const { firstTag, smallCount, wideTags } = MSGPACK_TYPES[type];
    const [tag] = this.#take(1);
    if (tag >= firstTag && tag < firstTag + smallCount) return BigInt(tag - firstTag);
    const step = wideTags.indexOf(tag);
    this.expect(step >= 0);
    const width = 1 << step;
    const value = toBig(this.#take(width));
    // The next narrower form has half the bytes. If the type has none, it is the tag itself.
    const narrowerLimit = wideTags[step - 1] ? 1n << BigInt(4 * width) : smallCount;
    this.expect(value >= narrowerLimit);
    return value;
  }
}
