// Why a file does not pass.

/** `code` and `details` are the same as the command line's. `verify` adds `outcome` and `summary`. */
export class Refusal extends Error {
  constructor(code, message, details = {}) {
    super(message);
    this.code = code;
    this.details = details;
  }
}

/** The policy cannot judge the file: it has other logs, other keys or other witnesses. This accuses nobody. */
export class WrongPolicy extends Refusal {}

/** The refusal of a state that cannot be compared with any digest, and so is neither right nor wrong. */
export const uncheckable = (message, cause) => new Refusal("verification_failed", message, { cause });

/** Whether a refusal means that the check could not be made, which says nothing against any file. */
export function isUndecided(refusal) {
  const hasSuchCode = ["unsupported", "false_accusation"].includes(refusal.code);
  const hasSuchCause = ["wrong_kind", "no_salt", "no_digest", "no_time"].includes(refusal.details.cause);
  return refusal instanceof WrongPolicy || hasSuchCode || hasSuchCause;
}

export function need(condition, code, message) {
  if (!condition) throw new Refusal(code, message);
}

/** Whether `name` is a later version of the format `current`, whose name ends in its version, 1. */
export function isLaterFormat(name, current) {
  const stem = current.slice(0, -1);
  return typeof name === "string" && name.startsWith(stem) && /^([2-9]|[1-9][0-9]{1,8})$/.test(name.slice(stem.length));
}

/** Resolve to what `check` does, or to null if it refuses. */
export async function unlessRefused(check) {
  try {
    return await check();
  } catch (error) {
    if (error instanceof Refusal) return null;
    throw error;
  }
}

/** Resolve to what `check` does. Whatever it finds false is reported as a failure of `claim`, with this code. */
export async function checking(claim, code, check) {
  try {
    return await check();
  } catch (error) {
    if (!(error instanceof Refusal) || ["malformed", "unsupported"].includes(error.code)) throw error;
    throw new Refusal(code, `\`${claim}\` fails: ${error.message}`);
  }
}
