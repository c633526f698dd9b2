import type { BlindSpots, Span } from "./protocol";

export interface Surface {
  context: CanvasRenderingContext2D;
  width: number;
  height: number;
  /** Returns a colour of the style sheet, by the name of its CSS variable. */
  theme: (name: string) => string;
}

/** Clears a canvas, and scales it so that drawing uses CSS pixels. */
export function prepare(canvas: HTMLCanvasElement): Surface {
  const context = canvas.getContext("2d") as CanvasRenderingContext2D;
  const { clientWidth: width, clientHeight: height } = canvas;
  const [deviceWidth, deviceHeight] = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== deviceWidth || canvas.height !== deviceHeight) {
    Object.assign(canvas, { width: deviceWidth, height: deviceHeight });
  }
  const style = getComputedStyle(canvas);
  const colours = new Map<string, string>();
  const theme = (name: string) =>
    colours.get(name) ?? (colours.set(name, style.getPropertyValue(`--${name}`)).get(name) as string);
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  context.clearRect(0, 0, width, height);
  context.font = `12px ${style.fontFamily}`;
  context.textBaseline = "middle";
  return { context, width, height, theme };
}

export type Box = [left: number, top: number, width: number, height: number];

export function clipped({ context }: Surface, box: Box, draw: () => void): void {
  context.save();
  context.beginPath();
  context.rect(...box);
  context.clip();
  draw();
  context.restore();
}

/** Draws stripes, which mean "not known" or "not finished" without relying on colour. */
export function hatch(surface: Surface, box: Box, colour: string): void {
  const { context } = surface;
  const [left, top, width, height] = box;
  clipped(surface, box, () => {
    context.strokeStyle = context.fillStyle = colour;
    context.globalAlpha = 0.2;
    context.fillRect(...box);
    context.globalAlpha = 0.5;
    context.beginPath();
    for (let x = Math.floor((left - height) / 8) * 8; x < left + width; x += 8) {
      context.moveTo(x, top + height);
      context.lineTo(x + height, top);
    }
    context.stroke();
  });
}

/** Stripes the spans that lost events or were not traced. `place` returns a span's left edge and width. */
export function drawBlindSpots(
  surface: Surface,
  spots: BlindSpots,
  place: (span: Span) => [number, number] | null,
): void {
  for (const [spans, colour] of [
    [spots.paused, "faint"],
    [spots.lost, "bad"],
  ] as const) {
    for (const box of spans.map(place)) {
      if (box) hatch(surface, [box[0], 0, Math.max(box[1], 3), surface.height], surface.theme(colour));
    }
  }
}

/** Returns the least distance between an axis's labels that is 1, 2 or 5 times a power of ten, and at least `least`. */
export function roundStep(least: number): number {
  const decade = 10 ** Math.floor(Math.log10(least));
  return decade * ([1, 2, 5].find((factor) => factor * decade >= least) ?? 10);
}
