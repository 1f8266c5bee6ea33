// The pins and demands that few readers need. They are folded away, so the fold's label names those that are set.

import { h } from "../ui/dom.js";
import { fromHex, toHex } from "../verifier/bytes.js";
import { STATUSES } from "../verifier/demands.js";
import { need } from "../verifier/refusal.js";
import { roughText } from "../verifier/saved-text.js";
import { ALL_CLAIMS } from "../verifier/verdict.js";
import { filePicker } from "./boxes.js";
import { wrongFileWords } from "./files.js";

const CHECKABLE_CLAIMS = ALL_CLAIMS.filter((claim) => claim !== "attested");
// A field with `takesFiles` can be filled from a file, and one with `choices` is a list.
const FIELDS = {
  signer: { label: "Signers", hint: "name+id+key, one to a line", takesFiles: true },
  owner: { label: "The log's first owner", hint: "name+id+key", takesFiles: true },
  auditor: { label: "Auditors", hint: "statements, or name+id+key", takesFiles: true },
  salt: { label: "The state's salt", hint: "in hex", takesFiles: true },
  origin: { label: "Origin", hint: "the log's name, such as example.com/log" },
  run: { label: "Run", hint: "the file must be about it" },
  checkpoint: { label: "Checkpoint", hint: "the file must prove it" },
  max_age: { label: "Maximum age", hint: "15 minutes, 12h, 1 day" },
  written_by: { label: "Written by", hint: "2026-03-01, or 2026-03-01 14:30 UTC" },
  status: { label: "The run's status", choices: STATUSES },
};
const UNITS = [
  [/^(ms|milliseconds?)$/, 0.001],
  [/^(s|secs?|seconds?)$/, 1],
  [/^(m|mins?|minutes?)$/, 60],
  [/^(h|hrs?|hours?)$/, 3600],
  [/^(d|days?)$/, 86400],
  [/^(w|weeks?)$/, 604800],
];
const UTC_TIME = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?) ?(?:UTC|Z))?$/i;
const HEX_SALT = /^([0-9a-f]{2}){16,}$/i;
const STATEMENT = /moorlog\/auditor\/v\d+(\s+\S+){4}/g;
const MAX_FIELD_FILE_BYTES = 1 << 14;

/** `onFiles` is called with files that were picked for a field, and that field's name. */
export function moreChecks(stateBox, onFiles) {
  const inputs = {};
  const fields = Object.entries(FIELDS).map(([name, { label, hint, takesFiles, choices }]) => {
    const attributes = { id: `field-${name}`, placeholder: hint, autocomplete: "off", spellcheck: "false" };
    inputs[name] = choices ? choiceList(attributes.id, choices) : h(takesFiles ? "textarea" : "input", attributes);
    const picker = filePicker(`${label}, from a file`, (files) => onFiles(files, name));
    return h(
      "div",
      { class: "pin", "data-place": takesFiles && name },
      h("label", { for: attributes.id }, label),
      h("div", {}, inputs[name], takesFiles && h("label", { class: "button" }, "File", picker)),
    );
  });
  const claims = CHECKABLE_CLAIMS.map((claim) => h("input", { type: "checkbox", value: claim }));
  const claimLabels = claims.map((box) => h("label", {}, box, box.value));
  const absent = h("input", { type: "checkbox" });
  const inUse = h("span", { class: "note" });
  const element = h(
    "details",
    { class: "card" },
    h("summary", {}, "More checks ", inUse),
    stateBox,
    h("div", { class: "pins" }, fields),
    h("fieldset", {}, h("legend", {}, "Claims that must hold"), claimLabels),
    h("fieldset", {}, h("legend", {}, "Absence"), h("label", {}, absent, "I expect that nothing was logged")),
  );

  const text = (name) => inputs[name].value.trim();
  const required = () => claims.filter((box) => box.checked).map((box) => box.value);

  /** The demands for `verify`. Throws a `Refusal` if a field cannot be read. */
  function read() {
    need(!text("salt") || HEX_SALT.test(text("salt")), "malformed", "a salt is at least 32 hex digits");
    return {
      signer: keysIn(text("signer")),
      owner: keysIn(text("owner")),
      auditor: keysIn(text("auditor").replace(STATEMENT, "")),
      statements: text("auditor").match(STATEMENT) ?? [],
      salt: text("salt") ? fromHex(text("salt")) : undefined,
      origin: text("origin") || undefined,
      run: inputs.run.value || undefined,
      checkpoint: inputs.checkpoint.value || undefined,
      max_age: text("max_age") ? secondsIn(text("max_age")) : undefined,
      written_by: text("written_by") ? momentIn(text("written_by")) : undefined,
      status: text("status") || undefined,
      require: required(),
      absent: absent.checked,
    };
  }

  /** Name what is set on the fold's label. */
  function explain(hasState) {
    const filled = Object.keys(FIELDS).filter((name) => inputs[name].value);
    const names = [...filled.map((name) => FIELDS[name].label.toLowerCase()), ...required()];
    if (hasState) names.unshift("saved state");
    if (absent.checked) names.push("absence");
    inUse.textContent = names.length ? `in use: ${names.join(", ")}` : "for experts";
  }

  /** Put the contents of files in a field, in place of what it held. Throws a `Refusal` for a wrong file. */
  function fill(name, files) {
    inputs[name].value = files.map((file) => fieldText(name, file)).join("\n");
  }

  return { element, read, explain, fill };
}

export const isField = (name) => Object.hasOwn(FIELDS, name);
const keysIn = (text) => text.match(/\S+/g) ?? undefined;

function choiceList(id, choices) {
  const options = choices.map((choice) => h("option", { value: choice }, choice));
  return h("select", { id }, h("option", { value: "" }, "any"), options);
}

/** The POSIX time of a day and a time in UTC. A day alone means its end. */
function momentIn(typed) {
  const unreadable = "“Written by” is not a date such as 2026-03-01, or a time such as 2026-03-01 14:30 UTC";
  const parts = UTC_TIME.exec(typed);
  need(parts, "malformed", unreadable);
  const [, day, clock = "23:59:59"] = parts;
  const moment = new Date(`${day}T${clock}Z`);
  // A browser may take 30 February for a day in March.
  need(moment.toJSON()?.startsWith(day), "malformed", unreadable);
  return moment.getTime() / 1000;
}

function fieldText(name, file) {
  const text = roughText(file.bytes.subarray(0, MAX_FIELD_FILE_BYTES)).trim();
  const isSmall = file.bytes.length <= MAX_FIELD_FILE_BYTES;
  if (name === "salt") {
    need(isSmall && file.kind === null, "malformed", wrongFileWords(file, "a salt"));
    return HEX_SALT.test(text) ? text : toHex(file.bytes);
  }
  const isStatement = name === "auditor" && file.kind === "signed auditor's statement";
  need(isSmall && (file.kind === "public key" || isStatement), "malformed", wrongFileWords(file, "a public key"));
  return text;
}

/** The seconds in a duration such as "1 day", "90s" or "2 hours 30 minutes". */
function secondsIn(duration) {
  const unreadable = "the maximum age is not a number with a unit, such as 15 minutes, 12h or 1 day";
  const couldMeanMonths = /[\d\s]M(?![a-zA-Z])/.test(duration);
  need(!couldMeanMonths, "malformed", unreadable);
  const text = duration.toLowerCase();
  need(/^(\d+(\.\d+)?\s*[a-z]+[\s,]*)+$/.test(text), "malformed", unreadable);
  let seconds = 0;
  for (const [, amount, word] of text.matchAll(/([\d.]+)\s*([a-z]+)/g)) {
    const unit = UNITS.find(([pattern]) => pattern.test(word));
    need(unit, "malformed", unreadable);
    seconds += Number(amount) * unit[1];
  }
  return seconds;
}
