import { type Finding, REASONS, type Statistics } from "./protocol";

const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
] as const;

export function count(value: number): string {
  return Math.round(value).toLocaleString("en-US");
}

/** Formats a duration with three significant digits. */
export function duration(ns: number): string {
  for (const [size, unit] of UNITS) {
    const value = ns / size;
    if (value >= 0.9995) return `${value >= 999.5 ? count(value) : value.toPrecision(3)} ${unit}`;
  }
  return `${Math.round(ns)} ns`;
}

/** Formats a time with just enough digits to distinguish it from one that is `step` away. */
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

export function size(bytes: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1) / 0.9995) / 3), 4);
  const value = bytes / 1000 ** power;
  return `${power && value < 999.5 ? value.toPrecision(3) : count(value)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function measure(value: number, unit: string): string {
  if (unit.startsWith("byte")) return size(value) + (unit.endsWith("/s") ? "/s" : "");
  return `${value.toLocaleString("en-US", { maximumSignificantDigits: 4 })} ${unit}`;
}

export function describeCause({ cause, name }: { cause: string; name: string }): string {
  const texts: Record<string, string> = {
    call: `Host in ${name}`,
    range: `Host in range ${name}`,
    host: "Host in its own code",
    queued: "Work queued and waiting",
    lost: "Events lost",
  };
  return texts[cause] ?? "Nothing launched, or launch not seen";
}

export function describeReason(reason: string): string {
  return Object.hasOwn(REASONS, reason) ? REASONS[reason as keyof typeof REASONS] : reason;
}

export function nameGpu(device: { name: string; gpu: string; ranks: number[] }): string {
  return `${device.name} · ${device.ranks.length ? `rank ${device.ranks.join(", ")}` : device.gpu.slice(0, 12)}`;
}

/** It mirrors `describe_stake` in streamprof/analysis/verdict.py. */
export function describeStake(finding: Finding, { steps }: Pick<Statistics, "steps">): string {
  const share = `${Math.round(finding.share * 100)}% of the ${steps ? "step" : "time"}`;
  return `${duration(finding.at_stake_ns)} at stake, ${share}`;
}
