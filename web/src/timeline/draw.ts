import { clipped, drawBlindSpots, hatch, prepare, roundStep, type Surface } from "../canvas";
import { colourOf, colourOfReason } from "../colours";
import { describeReason, instant, measure } from "../format";
import type { BlindSpots, Details, Label, LaneKey, Pending, Place, Track } from "../protocol";
import { GUTTER, type Layout, laneOf, type Mark, ROW, type Scale, TRACK } from "./layout";

export interface Scene {
  layout: Layout;
  scale: Scale;
  blindSpots: BlindSpots;
  pending: Pending[];
  chosen: Details | null;
  /** The lane that a link led to. */
  lane: LaneKey | null;
  /** Whether a label matches the search. The others are dimmed. */
  matches: (label: Label) => boolean;
  /** The time of the run's last event, at which the counter tracks end. */
  lastTime: number;
}

const TICK_PIXELS = 130;
const MARK_TEXT_COLOUR = "#10151c";

function ticks(scale: Scale): [times: number[], step: number] {
  const step = roundStep(Math.max(scale.nsPerPixel * TICK_PIXELS, 1));
  const first = Math.ceil(scale.span[0] / step);
  const length = Math.max(Math.ceil(scale.span[1] / step) - first, 0);
  return [Array.from({ length }, (_, i) => (first + i) * step), step];
}

export function drawAxis(canvas: HTMLCanvasElement, scale: Scale): void {
  const { context, height, theme } = prepare(canvas);
  const [times, step] = ticks(scale);
  context.fillStyle = theme("faint");
  for (const time of times) {
    context.fillRect(Math.round(scale.x(time)), 5, 1, height);
    context.fillText(instant(time, step), scale.x(time) + 5, height / 2 + 1);
  }
}

export function draw(canvas: HTMLCanvasElement, scene: Scene): void {
  const surface = prepare(canvas);
  const { context, height, theme } = surface;
  const { layout, scale } = scene;

  context.fillStyle = theme("line");
  for (const time of ticks(scale)[0]) context.fillRect(Math.round(scale.x(time)), 0, 1, height);
  drawBlindSpots(surface, scene.blindSpots, (span) => scale.extent(...span));
  const colours = new Map<Label, string>();
  const colourOfLabel = (label: Label) => {
    if (!colours.has(label)) {
      const colour = label[4] ? colourOfReason(label[4]) : colourOf(label[1]);
      colours.set(label, scene.matches(label) ? colour : theme("muted"));
    }
    return colours.get(label) as string;
  };
  for (const lane of layout.lanes) {
    for (const mark of lane.marks)
      drawMark(surface, scene, mark, lane.top + mark.row * ROW, colourOfLabel(mark.label));
    drawTitle(surface, lane.title, lane.top + ROW / 2, "text");
  }
  for (const { track, title, top } of layout.tracks) {
    drawTitle(surface, title, top + 10, "text");
    drawTrack(surface, scene, track, top);
  }
  for (const pending of scene.pending) drawPending(surface, scene, pending);
  const linked = scene.lane && laneOf(layout, scene.lane);
  context.fillStyle = theme("accent");
  if (linked) context.fillRect(10, linked.top + 2, 3, linked.rows * ROW - 4);
  if (scene.chosen) drawChosen(surface, scene, scene.chosen);
  for (const heading of layout.headings) {
    context.fillStyle = theme("faint");
    context.fillText(heading.text, 10, heading.top + 11);
  }
}

function drawTitle(surface: Surface, text: string, y: number, colour: string): void {
  surface.context.fillStyle = surface.theme(colour);
  surface.context.fillText(text, 18, y, GUTTER - 24);
}

function drawText(
  surface: Surface,
  text: string,
  left: number,
  top: number,
  width: number,
  colour: string,
): void {
  clipped(surface, [left, top, width - 3, ROW], () => {
    surface.context.fillStyle = colour;
    surface.context.fillText(text.slice(0, width / 4), left + 4, top + ROW / 2);
  });
}

function drawMark(surface: Surface, { layout, scale }: Scene, mark: Mark, top: number, colour: string): void {
  const box = scale.extent(mark.start, mark.end);
  if (!box) return;
  const [left, width] = box;
  // A mark's height shows how much of its width is busy, for merged events and those thinner than a pixel.
  const fullness = Math.min(mark.total / Math.max(mark.end - mark.start, scale.nsPerPixel), 1);
  const tall = Math.max((ROW - 2) * fullness, 6);
  surface.context.fillStyle = colour;
  surface.context.fillRect(left, top + ROW - 1 - tall, width > 4 ? width - 0.75 : width, tall);
  if (width > 28 && mark.longest > 0.8 * (mark.end - mark.start)) {
    const [, , short, , reason] = mark.label;
    const name = width > 100 ? layout.names.fit(short, width - 7) : short;
    drawText(
      surface,
      reason ? `${name} · ${describeReason(reason)}` : name,
      left,
      top,
      width,
      colour === surface.theme("muted") ? surface.theme("faint") : MARK_TEXT_COLOUR,
    );
  }
}

function drawTrack(surface: Surface, { scale, lastTime }: Scene, track: Track, top: number): void {
  const { context, theme } = surface;
  const most = track.unit === "%" ? 100 : track.peak.reduce((a, b) => Math.max(a, b), 0);
  const bar = (start: number, end: number, value: number) => {
    const box = scale.extent(start, end);
    const tall = most > 0 ? ((TRACK - 5) * value) / most : 0;
    if (box) context.fillRect(Math.floor(box[0]), top + TRACK - 2 - tall, Math.ceil(box[1]) + 1, tall);
  };
  context.fillStyle = theme("track");
  track.time.forEach((time, i) => {
    bar(time, time, track.peak[i] as number);
    bar(time, track.time[i + 1] ?? lastTime, track.last[i] as number);
  });
  drawTitle(surface, `0 to ${measure(most, track.unit)}`, top + 24, "faint");
}

function drawPending(surface: Surface, { layout, scale }: Scene, pending: Pending): void {
  const lane = laneOf(layout, pending.lane);
  const box = scale.extent(pending.start, Math.max(pending.end, pending.start));
  if (!lane || !box) return;
  hatch(surface, [box[0], lane.top + 1, box[1], ROW - 2], colourOf(pending.name));
  drawText(surface, `${pending.short} (in flight)`, box[0], lane.top, box[1], surface.theme("text"));
}

/** Outlines the chosen event, and draws an arrow from each launch to its work. */
function drawChosen(surface: Surface, { layout, scale }: Scene, chosen: Details): void {
  const { context, width, height, theme } = surface;
  const topOf = (place: Place) => {
    const lane = laneOf(layout, place.lane);
    const mark = lane?.marks.findLast((one) => one.start <= place.start && place.end <= one.end);
    return lane && lane.top + (mark?.row ?? 0) * ROW;
  };
  context.strokeStyle = context.fillStyle = theme("text");
  clipped(surface, [GUTTER, 0, width, height], () => {
    context.lineWidth = 1.5;
    for (const place of [chosen, ...chosen.links]) {
      const [box, top] = [scale.extent(place.start, place.end), topOf(place)];
      if (box && top !== undefined) context.strokeRect(box[0] - 1, top + 0.5, box[1] + 1, ROW - 1);
    }
    for (const link of chosen.links) {
      const [call, work] = chosen.kind === "api" ? [chosen, link] : [link, chosen];
      const [from, to] = [topOf(call), topOf(work)];
      if (from !== undefined && to !== undefined) {
        const x = (place: Place) => Math.min(Math.max(scale.x(place.start), -1e5), 1e5);
        arrow(context, x(call), from + ROW / 2, x(work), to + ROW / 2);
      }
    }
  });
}

function arrow(context: CanvasRenderingContext2D, x0: number, y0: number, x1: number, y1: number): void {
  const angle = Math.atan2(y1 - y0, x1 - x0);
  context.beginPath();
  context.moveTo(x0, y0);
  context.lineTo(x1, y1);
  context.stroke();
  context.beginPath();
  context.moveTo(x1, y1);
  for (const turn of [-0.4, 0.4])
    context.lineTo(x1 - 9 * Math.cos(angle + turn), y1 - 9 * Math.sin(angle + turn));
  context.fill();
}
