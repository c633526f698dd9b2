import { colourOf } from "../colours";
import { instant } from "../format";
import type { Timeline } from "../protocol";
import { AXIS, GUTTER, LANE, type Layout, type Mark, type Scale } from "./layout";

type Context = CanvasRenderingContext2D;
type Theme = (name: string) => string;

const TICK_PIXELS = 130;
const INK_ON_MARKS = "#10151c";

export function draw(canvas: HTMLCanvasElement, timeline: Timeline, layout: Layout, scale: Scale): void {
  const context = canvas.getContext("2d");
  if (!context) return;
  const height = canvas.clientHeight;
  const [deviceWidth, deviceHeight] = [scale.width, height].map((size) =>
    Math.round(size * devicePixelRatio),
  );
  if (canvas.width !== deviceWidth || canvas.height !== deviceHeight) {
    Object.assign(canvas, { width: deviceWidth, height: deviceHeight });
  }
  const style = getComputedStyle(canvas);
  const theme: Theme = (name) => style.getPropertyValue(`--${name}`);
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, scale.width, height);
  context.font = `12px ${style.fontFamily}`;
  context.textBaseline = "middle";

  drawAxis(context, scale, height, theme);
  if (timeline.forgotten_until !== null) {
    drawBand(context, scale, [-Infinity, timeline.forgotten_until], height, "no longer held", theme("faint"));
  }
  for (const gap of timeline.lost) drawBand(context, scale, gap, height, "events lost", theme("bad"));
  for (const lane of layout.lanes) {
    for (const mark of lane.marks) drawMark(context, scale, mark, lane.top);
    context.fillStyle = theme("text");
    context.fillText(lane.title, 20, lane.top + LANE / 2, GUTTER - 28);
  }
  context.fillStyle = theme("faint");
  for (const heading of layout.headings) context.fillText(heading.text, 12, heading.top + 13);
}

function drawAxis(context: Context, scale: Scale, height: number, theme: Theme): void {
  const least = Math.max(scale.nsPerPixel * TICK_PIXELS, 1);
  const decade = 10 ** Math.floor(Math.log10(least));
  const step = decade * ([1, 2, 5].find((factor) => factor * decade >= least) ?? 10);
  for (
    let time = Math.max(Math.ceil(scale.span.start / step), 0) * step;
    time < scale.span.end;
    time += step
  ) {
    const x = Math.round(scale.x(time));
    context.fillStyle = theme("line");
    context.fillRect(x, 6, 1, height);
    context.fillStyle = theme("faint");
    context.fillText(instant(time, step), x + 5, AXIS / 2);
  }
}

/** The part of a span that is on the canvas, as x and width. It is at least a pixel wide, or nothing. */
function extent(scale: Scale, start: number, end: number): [number, number] | null {
  if (end < scale.span.start || start > scale.span.end) return null;
  const left = Math.max(scale.x(start), GUTTER);
  return [left, Math.max(Math.min(scale.x(end), scale.width) - left, 1)];
}

/** Shades a span in which the timeline is not the whole truth, so that it cannot pass for idle time. */
function drawBand(
  context: Context,
  scale: Scale,
  [start, end]: [number, number],
  height: number,
  text: string,
  colour: string,
): void {
  const box = extent(scale, start, end);
  if (!box) return;
  context.fillStyle = colour;
  context.globalAlpha = 0.22;
  context.fillRect(box[0], AXIS, box[1], height);
  context.globalAlpha = 1;
  if (box[1] > 100) context.fillText(text, box[0] + 6, height - 10);
}

function drawMark(context: Context, scale: Scale, mark: Mark, top: number): void {
  const box = extent(scale, mark.start, mark.end);
  if (!box) return;
  const [left, width] = box;
  // A mark for many events, or for one far thinner than its pixel, is as tall as it is full.
  const fullness = Math.min(mark.total / Math.max(mark.end - mark.start, scale.nsPerPixel), 1);
  const tallest = LANE - 6;
  const tall = Math.max(tallest * fullness, 5);
  context.fillStyle = colourOf(mark.label.name);
  context.fillRect(left, top + 3 + tallest - tall, width > 4 ? width - 0.75 : width, tall);
  if (width > 32 && mark.count === 1) {
    context.save();
    context.beginPath();
    context.rect(left, top, width - 4, LANE);
    context.clip();
    context.fillStyle = INK_ON_MARKS;
    context.fillText(mark.label.short.slice(0, width / 4), left + 4, top + LANE / 2);
    context.restore();
  }
}
