// Puts figures and outcomes into words.

const INCOMPLETE = {
  length: "The answer was cut off at the token limit (length).",
  content_filter: "The answer was stopped by the content filter (content_filter).",
};
const WHOLE = new Intl.NumberFormat("en-US");
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const CLOCK = new Intl.DateTimeFormat([], { timeStyle: "medium", hourCycle: "h23" });

export const dotted = (texts) => texts.filter(Boolean).join(" · ");
export const count = (number) => WHOLE.format(number);
export const short = (number) => SHORT.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const seconds = (value) => (value === null ? "–" : `${value.toFixed(2)} s`);
export const share = (part, whole) => `${whole ? Math.floor((100 * part) / whole) : 0}%`;
export const money = (cost, currency) => `${cost.toFixed(cost < 0.01 ? 6 : 4)} ${currency}`;
export const startTime = (summary) =>
  CLOCK.format(Date.parse(summary.ended_at) - summary.duration * 1000);

export function bytes(size) {
  if (size < 1000) return `${size} B`;
  return size < 1e6 ? `${Math.round(size / 1e3)} KB` : `${(size / 1e6).toFixed(1)} MB`;
}

/** Returns the finish reason that makes an answer less than whole, if one does. */
export function incompleteReason(summary) {
  return summary.finish_reasons.find((reason) => Object.hasOwn(INCOMPLETE, reason));
}

/** Returns a sentence that says why one choice's answer is not whole, or nothing if it is. */
export function ending(summary, choice) {
  const reason = summary.finish_reasons[choice];
  if (Object.hasOwn(INCOMPLETE, reason)) return INCOMPLETE[reason];
  return summary.error && `The answer ends here, since the request ended in ${summary.error}.`;
}

/** Returns a request's outcome as a class name and as a word. */
export function outcome(summary) {
  const reason = summary.outcome === "completed" && incompleteReason(summary);
  return reason
    ? ["incomplete", `incomplete: ${reason}`]
    : [summary.outcome, summary.error ?? summary.outcome];
}
