// Draws any span from the timelines that were saved, with about one mark for each pixel.

import { matcher } from "../names";
import type { LaneMarks, Questions, SavedTimeline, Span, Timeline } from "../protocol";

/** Uses the finest timeline that covers the span. With no span, it shows the first: a typical step, if there is one. */
export function timelineFor(saved: SavedTimeline[], question: Questions["timeline"]): Timeline | null {
  const [first, wholeRun] = [saved[0], saved.at(-1)];
  if (!first || !wholeRun) return null;
  const end = question.end ?? first.span[1];
  const start = end - (question.span ?? Math.max(first.span[1] - first.span[0], 1));
  const { timeline, ns_per_mark } =
    saved
      .filter((one) => one.timeline.start <= start && end <= one.timeline.end)
      .sort((a, b) => a.ns_per_mark - b.ns_per_mark)[0] ?? wholeRun;
  const nsPerPixel = (end - start) / question.width;
  const lanes = timeline.lanes.map((lane) => merged(lane, [start, end], nsPerPixel));
  const holds = matcher(question.search ?? "");
  const touches = ([from, to]: Span) => from <= end && to >= start;
  return {
    ...timeline,
    start,
    end,
    lanes,
    labels: timeline.labels.map(([kind, name, short, , reason]) => [
      kind,
      name,
      short,
      holds(name, short),
      reason,
    ]),
    lost: timeline.lost.filter(touches),
    paused: timeline.paused.filter(touches),
    coarse:
      (timeline.coarse && timeline !== wholeRun.timeline) ||
      (ns_per_mark > 2 * nsPerPixel && lanes.some((lane) => lane.count.some((events) => events > 1))),
  };
}

/** Returns a lane's marks that overlap a span. Those that start in the same pixel become one. */
function merged(lane: LaneMarks, [from, to]: Span, nsPerPixel: number): LaneMarks {
  type Mark = Record<"start" | "length" | "label" | "count" | "total" | "longest", number>;
  const marks: Mark[] = [];
  lane.start.forEach((start, i) => {
    const [length, label, count, total, longest] = [
      lane.length,
      lane.label,
      lane.count,
      lane.total,
      lane.longest,
    ].map((column) => column[i]) as [number, number, number, number, number];
    if (start > to || start + length < from) return;
    const last = marks.at(-1);
    if (!last || Math.floor(last.start / nsPerPixel) !== Math.floor(start / nsPerPixel)) {
      marks.push({ start, length, label, count, total, longest });
      return;
    }
    last.length = Math.max(last.length, start + length - last.start);
    last.count += count;
    last.total += total;
    if (longest > last.longest) Object.assign(last, { label, longest });
  });
  const fields = ["start", "length", "label", "count", "total", "longest"] as const;
  return { ...lane, ...Object.fromEntries(fields.map((field) => [field, marks.map((mark) => mark[field])])) };
}
