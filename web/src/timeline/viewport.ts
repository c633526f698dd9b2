// Which span of time is shown, and how gestures change it.

import type { Span } from "./layout";

/** As in a query: a null end follows the newest events, and a null span is the server's choice. */
export interface Viewport {
  span: number | null;
  end: number | null;
}

export const FOLLOWING: Viewport = { span: null, end: null };

const SHORTEST = 100;
const LONGEST = 7 * 24 * 3600e9;

/** What to show now: the server's last answer, with whatever the user has fixed since. */
export function resolve(viewport: Viewport, answered: Span): Span {
  const end = viewport.end ?? answered.end;
  return { start: end - (viewport.span ?? answered.end - answered.start), end };
}

/** Zooms about a point, given as a share of the width. With none, it goes on following. */
export function zoom(shown: Span, factor: number, about: number | null): Viewport {
  const before = shown.end - shown.start;
  const span = Math.min(Math.max(before * factor, SHORTEST), LONGEST);
  return { span, end: about === null ? null : shown.end + (span - before) * (1 - about) };
}

/** Moves by a share of the width. */
export function pan(shown: Span, share: number): Viewport {
  const span = shown.end - shown.start;
  return { span, end: shown.end + span * share };
}
