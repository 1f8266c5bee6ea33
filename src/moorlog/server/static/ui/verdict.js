// What the verifier's page answers, in plain words. An answer has a short `banner`, and the `parts` that follow it.

import { conclusionOf } from "../timeline/answer.js";
import { drawTimeline } from "../timeline/timeline.js";
import { claimsOf } from "../verifier/verdict.js";
import { TITLES } from "../verifier/wording.js";
import { utcTime } from "../verifier/words.js";
import { badge, banner, card, facts, h, id, note, sentence, table, visible } from "./dom.js";

// Each has its own mark here, and its own shape in verify.css.
const LOOKS = {
  proved: { tone: "good", mark: "✓" },
  operators_word: { tone: "warn", mark: "!" },
  failed: { tone: "bad", mark: "✕" },
  cannot_check: { tone: "none", mark: "?" },
  waiting: { tone: "open", mark: "…" },
};
const MEANINGS = {
  proved: "What follows holds even if the log's operator cheats.",
  operators_word: "The file is sound, but you must trust the log's operator.",
  failed: "Do not rely on this file.",
  cannot_check: "Nothing is proved, and nobody is accused.",
};
// By a failure's code, a meaning that is more exact.
const FAILURE_MEANINGS = {
  stale: "The file is too old. Ask the sender for a newer one.",
  wrong_subject: "The file is not about what you asked for.",
  absent: "The file says that nothing was logged under this name.",
  split_view: "This file proves that the log has cheated.",
};
// A trust file demands a case's records, and a case from the explorer has none.
const LACKS_RECORDS =
  "Nothing in it was found false, but it lacks records of what the agent did. Ask for a case with them.";
// The verifier's advice names the command line's flags. These are the form's words for them.
const FORM_WORDS = [
  [/say how recent it must be, with --as-of TIME or --max-age DURATION$/, "give the date that matters"],
  [/^name the group with --group$/, "give the group that you expect"],
  [/^name the log with --origin$/, "give a trust file, or the log's origin under “More checks”"],
  [/^give --auditor its/, "give the auditor's"],
  [/^give the saved state, or a directory.*/, "give the saved state under “More checks”"],
  [/^give a directory of all the run's states.*/, "give `moorlog verify` a directory of all the run's states"],
  [/say --absent if that is expected$/, "if you expect that, say so under “More checks”"],
  [/^--as-of cannot be checked/, "the date cannot be checked"],
  [/^--written-by takes/, "“Written by” takes"],
  [/ \(--(trust|owner|auditor|signer)\)/g, ""],
];

function inFormWords(text) {
  let words = text;
  for (const [pattern, replacement] of FORM_WORDS) words = words.replace(pattern, replacement);
  return words;
}

function outcomeBanner(look, title, meaning, button) {
  const { tone, mark } = LOOKS[look];
  return h(
    "div",
    { class: `banner ${tone}`, "data-outcome": look },
    h("span", { class: "mark", "aria-hidden": "true" }, mark),
    h("div", {}, h("h2", {}, title), meaning && h("p", {}, meaning)),
    button,
  );
}

/** A button that brings the banner to the top of the screen, with what follows it. */
function readOnButton() {
  function onclick({ currentTarget }) {
    const result = currentTarget.closest(".verifier").querySelector(".result");
    result.tabIndex = -1;
    result.focus({ preventScroll: true });
    result.scrollIntoView();
  }
  return h("button", { type: "button", onclick }, "Read");
}

export const waitingAnswer = (words) => ({ banner: outcomeBanner("waiting", words), parts: [] });
export const checkingAnswer = () => waitingAnswer("Checking…");

/** Asks for the date. `why` may be null, and `goToDate` moves to its field. */
export function questionAnswer(question, why, goToDate) {
  const button = h("button", { type: "button", onclick: goToDate }, "Go");
  const parts = [why && h("p", { class: "finding" }, why)];
  return { banner: outcomeBanner("waiting", "Give the date that matters", question, button), parts };
}

export function refusalAnswer({ code = "internal", message, outcome, summary }) {
  // An error with no outcome is a slip in the form, or the page's own. Its few words say what to do next.
  if (outcome === undefined) {
    const slip = outcomeBanner("cannot_check", TITLES.cannot_check, sentence(visible(message)));
    return { banner: slip, parts: [finding(MEANINGS.cannot_check)] };
  }
  let meaning = MEANINGS[outcome];
  if (outcome === "failed") meaning = FAILURE_MEANINGS[code] ?? meaning;
  if (code === "claim_missing" && message.startsWith("`content`")) meaning = LACKS_RECORDS;
  const lines = inFormWords(withoutTitle(summary, outcome)).split("\n").filter(Boolean);
  return {
    banner: outcomeBanner(outcome, TITLES[outcome], meaning, readOnButton()),
    parts: [lines.map(finding), note("Code: ", h("code", {}, code))],
  };
}

/** `claimWords` is claims.json. `hasOperatorsKeys` says that the policy came from the log's own server. */
export function verdictAnswer(verdict, claimWords, hasOperatorsKeys) {
  const statement = finding(withoutTitle(verdict.summary, verdict.outcome));
  // Witnesses whom the operator named stand behind nothing.
  const outcome = hasOperatorsKeys ? "operators_word" : verdict.outcome;
  const cautions = cautionsOf(verdict, hasOperatorsKeys);
  const gapItems = verdict.gaps.map(gapItem);
  const advice = gapItems.length > 0 && card("What to add", h("ul", { class: "advice" }, gapItems));
  const details = [...claimCards(verdict, claimWords), timesCard(verdict)];

  let parts = [statement, cautions, advice, details];
  if (verdict.kind === "case") {
    const shown = { ...verdict, outcome };
    const { answers, limits, steps } = drawTimeline(shown);
    const summary = h("summary", {}, "For experts: the full verdict and its claims");
    const technical = h("details", { class: "technical" }, summary, statement, details);
    parts = [finding(conclusionOf(shown)), answers, cautions, limits, advice, steps, technical];
  }
  const meaning = [MEANINGS[outcome], ...reservationsOf(verdict, outcome, cautions)].join(" ");
  return { banner: outcomeBanner(outcome, TITLES[outcome], meaning, readOnButton()), parts };
}

const withoutTitle = (summary, outcome) => summary.slice(`${TITLES[outcome]}: `.length);
const finding = (text) => h("p", { class: "finding" }, sentence(visible(text)));
const gapItem = ({ missing, add }) => h("li", {}, visible(`To check ${missing}: ${inFormWords(add)}.`));

/** What a reader who sees only the banner must still be told. */
function reservationsOf({ records, gaps }, outcome, cautions) {
  const sentences = [];
  if (records?.withheld || records?.withheld_fields) sentences.push("Parts are withheld.");
  if (records?.erased) sentences.push("Records were erased.");
  if (records?.never_recorded) {
    const hadRecords = records.disclosed + records.withheld + records.erased > 0;
    sentences.push(hadRecords ? "Some steps have no record." : "No step has a record.");
  }
  if (records?.incomplete) sentences.push("The records may not tell everything.");
  const hasOtherGaps = gaps.some((gap) => gap.claim !== "content");
  if (outcome === "proved" && hasOtherGaps) sentences.push("Not everything was checked.");
  if (cautions.length > 0) sentences.push("Read the warning.");
  return sentences;
}

function cautionsOf({ warnings, skipped }, hasOperatorsKeys) {
  const caution = (title, text) => banner("warn", title, h("p", {}, visible(text)));
  const cautions = [
    ...warnings.map((warning) => caution("Warning", warning)),
    ...skipped.map((what) => caution("This page cannot check", what)),
  ];
  const borrowed = "The policy came from this server, so this shows only that the operator agrees with itself.";
  if (hasOperatorsKeys) cautions.unshift(caution("The operator chose the keys", borrowed));
  return cautions;
}

function claimCards(verdict, claimWords) {
  function claimCard(title, details, tone, label, wording) {
    const claims = claimsOf(verdict).filter((claim) => claim in details);
    const item = (claim) =>
      h(
        "li",
        { "data-claim": claim },
        h("div", {}, h("h3", {}, claim), badge(tone, label)),
        h("div", {}, h("p", {}, claimWords[claim][wording]), note(visible(details[claim]))),
      );
    return claims.length > 0 && card(title, h("ul", { class: "claims" }, claims.map(item)));
  }
  return [
    claimCard("What is proven", verdict.established, "good", "established", "holds"),
    claimCard("What is not proven", verdict.not_checked, "none", "not checked", "lacks"),
  ];
}

function timesCard({ time, witnesses }) {
  const parts = [];
  if (time) {
    const notAfter = time.not_after ? `${utcTime(time.not_after)}, by the quorum's clocks` : "not checked";
    parts.push(facts({ "Claimed time": `${utcTime(time.claimed)}, the runtime's word`, "Not after": notAfter }));
  }
  const cosigned = Object.entries(witnesses).map(([name, at]) => [id(name), utcTime(at)]);
  if (cosigned.length > 0) parts.push(table(["Witness", "Cosigned at"], cosigned));
  return parts.length > 0 && card("Times", parts);
}
