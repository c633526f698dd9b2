// The page of an HTML file, which holds its own data. streamprof/net/dashboard/html_file.py writes it.

import type { SavedDiff, SavedRun } from "../protocol";
import { DiffPage } from "./DiffPage";
import { RunPage } from "./RunPage";

/** `data` is gzipped JSON, in base 64. */
export async function savedPage(data: string) {
  const bytes = Uint8Array.from(atob(data), (character) => character.charCodeAt(0));
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const saved: SavedRun | SavedDiff = await new Response(json).json();
  return "statistics" in saved ? <RunPage run={saved} /> : <DiffPage diff={saved} />;
}
