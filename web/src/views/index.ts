import { compareView } from "./CompareView";
import { findingsView } from "./FindingsView";
import { flamesView } from "./FlamesView";
import { linesView } from "./LinesView";
import { nowView } from "./NowView";
import { ranksView } from "./RanksView";
import { stepsView } from "./StepsView";
import { totalsView } from "./TotalsView";

/** The tabs in order, each under its name in the address. */
export const VIEWS = {
  findings: findingsView,
  steps: stepsView,
  lines: linesView,
  flames: flamesView,
  kernels: totalsView("kernels", "Kernels"),
  api: totalsView("api", "API calls"),
  copies: totalsView("copies", "Copies"),
  ranges: totalsView("ranges", "Ranges"),
  now: nowView,
  ranks: ranksView,
  compare: compareView,
};

export type Tab = keyof typeof VIEWS;

export const TABS = Object.keys(VIEWS) as Tab[];

/** The tabs of an HTML file. It may have Ranks too. The others need a server. */
export const SAVED_TABS: Tab[] = [
  "findings",
  "steps",
  "lines",
  "flames",
  "kernels",
  "api",
  "copies",
  "ranges",
];
