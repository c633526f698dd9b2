// Where things are on the timeline's canvas, in CSS pixels.

import type { Label, Lane, Timeline } from "../protocol";

export const GUTTER = 168;
export const AXIS = 26;
export const LANE = 28;
const HEADING = 24;

export interface Span {
  start: number;
  end: number;
}

export interface Mark extends Span {
  label: Label;
  count: number;
  total: number;
  longest: number;
}

export interface Layout {
  headings: { text: string; top: number }[];
  lanes: { title: string; top: number; marks: Mark[] }[];
  height: number;
}

function marksOf(lane: Lane, labels: Label[]): Mark[] {
  return lane.start.map((start, i) => ({
    start,
    end: lane.end[i] as number,
    label: labels[lane.label[i] as number] as Label,
    count: lane.count[i] as number,
    total: lane.total_ns[i] as number,
    longest: lane.longest_ns[i] as number,
  }));
}

export function layOut(timeline: Timeline): Layout {
  const layout: Layout = { headings: [], lanes: [], height: AXIS };
  for (const lane of timeline.lanes) {
    if (lane.group !== layout.headings.at(-1)?.text) {
      layout.headings.push({ text: lane.group, top: layout.height });
      layout.height += HEADING;
    }
    layout.lanes.push({ title: lane.title, top: layout.height, marks: marksOf(lane, timeline.labels) });
    layout.height += LANE;
  }
  return layout;
}

/** Converts between time and x on a canvas of some width. */
export class Scale {
  readonly nsPerPixel: number;

  constructor(
    readonly span: Span,
    readonly width: number,
  ) {
    this.nsPerPixel = (span.end - span.start) / Math.max(width - GUTTER, 1);
  }

  x(time: number): number {
    return GUTTER + (time - this.span.start) / this.nsPerPixel;
  }

  time(x: number): number {
    return this.span.start + (x - GUTTER) * this.nsPerPixel;
  }
}

/** The mark under a point, or within two pixels of it. Of several, the one drawn last. */
export function markAt(layout: Layout, scale: Scale, x: number, y: number): Mark | undefined {
  if (x < GUTTER) return undefined;
  const marks = layout.lanes.find((lane) => y >= lane.top && y < lane.top + LANE)?.marks ?? [];
  const within = (slack: number) => (mark: Mark) =>
    scale.x(mark.start) - slack <= x && x <= scale.x(mark.end) + slack;
  return marks.findLast(within(0)) ?? marks.findLast(within(2));
}
