// The date that matters: the moment up to which a file must show the log.

import { h } from "../ui/dom.js";
import { utcTime } from "../verifier/words.js";

const WHY = "The file must cover all that was logged up to then, such as the day of the complaint.";

/** The fields for a day, a time and a zone. `read` says what they hold, and `inWords` writes a moment in their zone. */
export function dateFields() {
  const deviceZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  // A year that is still being typed, such as 0020, is below `min`.
  const day = h("input", { type: "date", min: "2000-01-01", max: "9999-12-31", "aria-describedby": "date-meaning" });
  const time = h("input", { type: "time" });
  // UTC is first, so that a date alone means here what it does to `moorlog verify`, on every device.
  const zones = [...new Set(["UTC", deviceZone])].map((name) => h("option", { value: name }, name));
  const zone = h("select", { "aria-label": "Time zone" }, zones);
  const meaning = h("p", { class: "note", id: "date-meaning" });
  const element = h(
    "div",
    { class: "date-fields" },
    h("label", {}, "The date that matters", day),
    h("label", {}, "Time (optional)", time),
    h("label", {}, "Time zone", zone),
    meaning,
  );

  function inWords(seconds) {
    const inUtc = `${spellOut(seconds, "UTC")} UTC`;
    if (deviceZone === "UTC") return inUtc;
    const onDevice = `${spellOut(seconds, deviceZone)} in ${deviceZone}`;
    return zone.value === "UTC" ? `${inUtc} (${onDevice})` : `${onDevice} (${utcTime(seconds)})`;
  }

  const isUnfinished = () => !day.validity.valid || !time.validity.valid;

  /** The moment as `seconds`, or a `question` for the user, or neither if the fields are empty. */
  function read() {
    if (isUnfinished()) return { question: "Finish the date and the time, or clear them." };
    if (!day.value) return time.value ? { question: "Give the day as well as the time." } : {};
    // With no suffix, a browser reads the time in the device's zone.
    const suffix = zone.value === "UTC" ? "Z" : "";
    const seconds = Date.parse(`${day.value}T${time.value || "23:59:59"}${suffix}`) / 1000;
    if (seconds <= Date.now() / 1000) return { seconds };
    if (time.value) return { question: "That time has not come yet, so no file can cover it. Give an earlier one." };
    return { question: "That day has not ended, so no file can cover all of it. Add a time, or give an earlier day." };
  }

  /** Say under the fields what they mean now. */
  function explain() {
    const { seconds, question } = read();
    if (seconds === undefined) {
      meaning.textContent = question ?? `${WHY} A date with no time means the end of that day.`;
      return;
    }
    const moment = time.value ? inWords(seconds) : `the end of that day: ${inWords(seconds)}`;
    meaning.textContent = `The file must cover all that was logged up to ${moment}.`;
  }

  return { element, read, explain, inWords, isUnfinished, focus: () => day.focus() };
}

function spellOut(seconds, timeZone) {
  return new Date(seconds * 1000).toLocaleString("en-GB", { dateStyle: "long", timeStyle: "medium", timeZone });
}
