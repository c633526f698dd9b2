// Zooms and searches a flame graph that was saved whole.

import { matcher } from "../names";
import type { Bar, FlameGraph, Questions } from "../protocol";

export function flamesFor(whole: FlameGraph, { zoom, search = "", width }: Questions["flames"]): FlameGraph {
  const holds = matcher(search);
  const searched = search.trim() !== "";
  const all = whole.bars.map((bar) => ({
    ...bar,
    matches: !searched || holds(bar.place ? `${bar.place} in ${bar.name}` : bar.name),
  }));
  const at = Math.max(
    all.findIndex((bar) => bar.id === zoom && bar.sort !== "merged"),
    0,
  );
  const top = all[at] as Bar;
  const ancestors = Array.from(
    { length: top.depth },
    (_, depth) => all.findLast((bar, i) => i < at && bar.depth === depth) as Bar,
  );
  const end = all.findIndex((bar, i) => i > at && bar.depth <= top.depth);
  const visible = all
    .slice(at, end < 0 ? undefined : end)
    .filter((bar) => bar.total_ns * width >= top.total_ns);
  return {
    ...whole,
    bars: [...ancestors, ...visible].map((bar) => ({
      ...bar,
      offset_ns: Math.max(bar.offset_ns - top.offset_ns, 0),
    })),
    zoom_depth: top.depth,
    matching_ns: searched ? matchingTime(all) : null,
  };
}

/** Time under several matching bars counts once. */
function matchingTime(bars: Bar[]): number {
  let [total, matchDepth] = [0, Infinity];
  for (const bar of bars) {
    if (bar.depth > matchDepth) continue;
    matchDepth = bar.matches ? bar.depth : Infinity;
    total += bar.matches ? bar.total_ns : 0;
  }
  return total;
}
