// Which span of time the timeline shows, and how gestures change it.

import type { Span } from "../protocol";
import type { ViewState } from "../state";

export type Viewport = Pick<ViewState, "span" | "end">;

export const FOLLOWING: Viewport = { span: null, end: null };

const SHORTEST = 20;
const LONGEST = 90 * 24 * 3600e9;

/** What to show now: the server's last answer, with whatever the user has fixed since. */
export function resolve(viewport: Viewport, answered: Span): Span {
  const end = viewport.end ?? answered[1];
  return [end - (viewport.span ?? answered[1] - answered[0]), end];
}

/** Zooms about a point, given as a share of the width. With none, it goes on following. */
export function zoom([start, end]: Span, factor: number, about: number | null): Viewport {
  const span = Math.min(Math.max((end - start) * factor, SHORTEST), LONGEST);
  return { span, end: about === null ? null : end + (span - (end - start)) * (1 - about) };
}

/** Moves by a share of the width. */
export function pan([start, end]: Span, share: number): Viewport {
  return { span: Math.max(end - start, 1), end: end + (end - start) * share };
}

/** Shows a span in the middle, with what lies around it. */
export function around([start, end]: Span, context = 3): Viewport {
  const span = Math.max((end - start) * context, 10_000);
  return { span, end: (start + end + span) / 2 };
}
