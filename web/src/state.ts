// What the user has chosen to see. It lives in the address, after the #, so a link shows the same view.

import { useEffect, useState } from "preact/hooks";
import type { Span } from "./protocol";

export const TABS = {
  findings: "Idle and findings",
  kernels: "Kernels",
  api: "API calls",
  copies: "Copies",
  ranges: "Ranges",
  now: "Now",
  ranks: "Ranks",
  compare: "Compare",
};
export type Tab = keyof typeof TABS;

export interface ViewState {
  tab: Tab;
  /** What the figures describe. null is the whole run. */
  selection: Span | null;
  /** The timeline's length, or null for the server's choice. */
  span: number | null;
  /** The timeline's right edge, or null to follow the newest events. */
  end: number | null;
  baseline: Span | null;
  search: string;
  filter: string;
  step: string;
  theme: "light" | "dark" | "";
}

export type Update = (change: Partial<ViewState>) => void;

const DEFAULTS: ViewState = {
  tab: "findings",
  selection: null,
  span: null,
  end: null,
  baseline: null,
  search: "",
  filter: "",
  step: "",
  theme: "",
};

function parse(hash: string): ViewState {
  const given = new URLSearchParams(hash.slice(1));
  const text = (key: string) => (given.get(key) ?? "").slice(0, 500);
  const numbers = (key: string) =>
    (text(key) ? text(key).split(",").map(Number) : []).filter((n) => Math.abs(n) < 1e18);
  const span = (key: string) => (numbers(key).length === 2 ? (numbers(key) as Span) : null);
  const theme = text("theme");
  return {
    tab: Object.hasOwn(TABS, text("tab")) ? (text("tab") as Tab) : DEFAULTS.tab,
    selection: span("selection"),
    span: numbers("span").find((n) => n >= 1) ?? null,
    end: numbers("end")[0] ?? null,
    baseline: span("baseline"),
    search: text("search"),
    filter: text("filter"),
    step: text("step"),
    theme: theme === "light" || theme === "dark" ? theme : "",
  };
}

function format(state: ViewState): string {
  const changed = Object.entries(state).filter(([key, value]) => value !== DEFAULTS[key as keyof ViewState]);
  const text = (value: unknown) =>
    [value].flat().map((part) => (typeof part === "number" ? Math.round(part) : part));
  return `#${new URLSearchParams(changed.map(([key, value]) => [key, text(value).join()]))}`;
}

export function useViewState(): [ViewState, Update] {
  const [state, setState] = useState(() => parse(location.hash));
  useEffect(() => {
    const onChange = () => setState(parse(location.hash));
    addEventListener("hashchange", onChange);
    return () => removeEventListener("hashchange", onChange);
  }, []);
  useEffect(() => {
    // Browsers limit how often the address may change, and a drag would pass that.
    const timer = setTimeout(() => history.replaceState(null, "", format(state)), 150);
    return () => clearTimeout(timer);
  }, [state]);
  return [state, (change) => setState((old) => ({ ...old, ...change }))];
}
