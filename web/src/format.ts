const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
] as const;

export function count(value: number): string {
  return Math.round(value).toLocaleString("en-US");
}

/** Three significant digits. */
export function duration(ns: number): string {
  for (const [size, unit] of UNITS) {
    const value = ns / size;
    if (value >= 0.9995) return `${value >= 999.5 ? count(value) : value.toPrecision(3)} ${unit}`;
  }
  return `${Math.round(ns)} ns`;
}

/** A point in time, with just the digits that tell it from one a step away. */
export function instant(ns: number, step: number): string {
  const digits = Math.min(Math.max(9 - Math.floor(Math.log10(step)), 0), 9);
  const [whole, fraction] = (ns / 1e9).toFixed(digits).split(".");
  return `${whole}${fraction ? `.${fraction.replace(/(\d{3})(?=\d)/g, "$1 ")}` : ""} s`;
}

export function percent(share: number | null): string {
  return share === null ? "–" : `${(share * 100).toFixed(1)}%`;
}

export function rate(perSecond: number): string {
  const compact = perSecond.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });
  return `${compact}/s`;
}
