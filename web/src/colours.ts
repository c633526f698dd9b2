// Light enough for dark text in both themes, and far apart in hue and lightness.
const PALETTE = [
  "#6cb4ee",
  "#f2b84b",
  "#4cc9a4",
  "#e8a0c8",
  "#b9a7f5",
  "#f08f62",
  "#d7dc6a",
  "#8fd8e8",
  "#c9b496",
];

/** A name has the same colour in the timeline and the tables, from run to run. */
export function colourOf(name: string): string {
  let hash = 0x811c9dc5;
  for (let i = 0; i < name.length; i++) hash = Math.imul(hash ^ name.charCodeAt(i), 0x01000193);
  return PALETTE[(hash >>> 0) % PALETTE.length] as string;
}
