// The parts of a step's budget, as the chart and its table name and order them.

import { colourOfPart } from "../colours";
import { count, describeReason, duration } from "../format";
import type { Budget, StepBar } from "../protocol";

export const SPLITS = { classes: "By class", stages: "By stage" };
export type Split = keyof typeof SPLITS;

export interface Part {
  key: string;
  title: string;
  idle: boolean;
  colour: string;
  timeIn: (budget: Budget) => number;
}

const capitalised = (text: string) => text.replace(/^./, (first) => first.toUpperCase());

/** Returns every part that any budget has: GPU work and then idle time, each with the first budget's order. */
export function partsOf(budgets: Budget[], split: Split): Part[] {
  return ([split, "idle"] as const).flatMap((field) =>
    [...new Set(budgets.flatMap((budget) => Object.keys(budget[field])))].map((name) => {
      const idle = field === "idle";
      return {
        key: `${field} ${name}`,
        title: idle ? capitalised(describeReason(name)) : name === "gemm" ? "GEMM" : capitalised(name),
        idle,
        colour: colourOfPart(name, idle),
        timeIn: (budget: Budget) => budget[field][name] ?? 0,
      };
    }),
  );
}

const PHASES: Record<string, string> = { warm_up: " (start-up)", partly_traced: " (partly traced)" };

export function nameBar({ number, steps, phase }: StepBar): string {
  if (!steps) return phase === "warm_up" ? "Start-up" : "Other work between steps";
  const name = steps > 1 ? `Steps ${count(number)} to ${count(number + steps - 1)}` : `Step ${count(number)}`;
  return name + (PHASES[phase] ?? "");
}

/** Returns a bar's name and time, and what differs if it is slow. */
export function describeBar(bar: StepBar): string[] {
  const time = `${duration(bar.budget.total_ns)}${bar.steps > 1 ? " each" : ""}`;
  return [`${nameBar(bar)}: ${time}`, bar.difference].filter(Boolean);
}
