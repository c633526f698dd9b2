// What the dashboard and the HTML files have in common: the theme and the window's title.

import { useLayoutEffect } from "preact/hooks";
import { useKeys } from "./hooks";
import type { Update, ViewState } from "./state";

/** Applies the theme, and returns the button that switches it. */
export function useTheme(state: ViewState, update: Update) {
  const theme = state.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  // This must be set before the children's effects run, since they read the theme's colours.
  document.documentElement.dataset.theme = theme;
  const toggle = () => update({ theme: theme === "dark" ? "light" : "dark" });
  useKeys({ t: toggle });
  return (
    <button type="button" onClick={toggle}>
      {theme === "dark" ? "Light" : "Dark"}
    </button>
  );
}

export function useTitle(title: string | undefined): void {
  useLayoutEffect(() => {
    document.title = title ? `${title} · streamprof` : "streamprof";
  }, [title]);
}
