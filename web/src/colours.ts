// Based on Okabe and Ito's palette for colour-blind readers, and lightened so that dark text is legible.
const PALETTE = ["#6cb8ec", "#f0b040", "#4cc7a2", "#e0a0c4", "#f2e75c", "#f08f55", "#a9a4f0", "#b8c4cc"];

// Threads that run are blue, and those that wait by choice are grey. The other reasons usually need a fix.
const REASON_COLOURS = new Map([
  ["python", "#a5cdee"],
  ["dataloader", "#f08f55"],
  ["loading data", "#f6c9a8"],
  ["gil", "#e0a0c4"],
  ["gc", "#f2e75c"],
  ["compile", "#a9a4f0"],
  ["import", "#a9a4f0"],
  ["io", "#8fd8bf"],
]);

/** Returns the colour of a host sample. */
export function colourOfReason(reason: string): string {
  return REASON_COLOURS.get(reason) ?? "#c5ccd4";
}

/** Returns a name's colour, which is the same in the timeline and the tables, and in every run. */
export function colourOf(name: string): string {
  let hash = 0x811c9dc5;
  // Only the start is hashed, since the timeline is sent only the start of a long name.
  for (let i = 0; i < Math.min(name.length, 300); i++)
    hash = Math.imul(hash ^ name.charCodeAt(i), 0x01000193);
  return PALETTE[(hash >>> 8) % PALETTE.length] as string;
}

// Classes of GPU work and stages of training are never drawn together, so they share colours.
const WORK_COLOURS = new Map([
  ["gemm", "#1f6fb5"],
  ["convolution", "#56b4e9"],
  ["attention", "#7b68d9"],
  ["normalisation", "#009e73"],
  ["elementwise", "#8fd16a"],
  ["layout", "#d9c93c"],
  ["communication", "#e69f00"],
  ["copy", "#b8579a"],
  ["forward", "#56b4e9"],
  ["backward", "#1f6fb5"],
  ["optimizer", "#009e73"],
]);

// Idle time has a few more reasons than a host sample can have.
const IDLE_COLOURS = new Map([
  ...REASON_COLOURS,
  ["import", "#cbb6e8"],
  ["sleep", "#c9b79c"],
  ["wait", "#d8cf9a"],
  ["sync", "#f28b8b"],
  ["cuda_call", "#f0b040"],
  ["queued", "#8c9aab"],
  ["host", "#7fc4cf"],
  ["tracing", "#b3d1c8"],
]);

/** Returns the colour of a part of a step's budget. */
export function colourOfPart(name: string, idle: boolean): string {
  return idle ? (IDLE_COLOURS.get(name) ?? "#c5ccd4") : (WORK_COLOURS.get(name) ?? "#66727f");
}
