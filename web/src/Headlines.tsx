// Is the GPU busy, what does it run, and what should be fixed first?

import type { ComponentChildren } from "preact";
import { count, describeCause, duration, nameGpu, percent } from "./format";
import type { Figures } from "./protocol";
import type { Session } from "./session";
import type { Tab } from "./state";

export function Headlines({ session, figures }: { session: Session; figures: Figures }) {
  const { devices, kernels, findings } = figures;
  const sum = (key: "busy_ns" | "idle_ns") => devices.reduce((total, device) => total + device[key], 0);
  const [device, kernel, finding, stuck] = [
    devices[0],
    kernels.rows[0],
    findings[0],
    session.status.pending[0],
  ];
  const cause = devices.length === 1 ? device?.idle_causes[0] : undefined;
  const tile = (id: string, tab: Tab, label: string, value: ComponentChildren, note: string) => (
    <button type="button" class="panel tile" data-testid={id} onClick={() => session.update({ tab })}>
      <span class="faint clip">{label}</span>
      <strong class="clip">{value}</strong>
      <span class="faint clip">{note}</span>
    </button>
  );
  const traced = sum("busy_ns") + sum("idle_ns");
  const shares = devices.map((one) => one.busy_ns / (one.busy_ns + one.idle_ns || 1));
  return (
    <section class="headlines" aria-label="Headlines">
      {tile(
        "busy",
        "findings",
        device && devices.length === 1 ? nameGpu(device) : `${count(devices.length)} GPUs`,
        traced
          ? `${percent(sum("busy_ns") / traced)} busy${figures.coverage < 1 ? " while traced" : ""}`
          : "No GPU work",
        cause
          ? `Most idle time: ${describeCause(cause).replace(/^./, (first) => first.toLowerCase())}`
          : devices.length > 1
            ? `from ${percent(Math.min(...shares))} to ${percent(Math.max(...shares))}`
            : "",
      )}
      {tile(
        "top-kernel",
        "kernels",
        "Top kernel",
        kernel?.short ?? "None",
        kernel
          ? `${percent(kernel.total_ns / (kernels.total_ns || 1))} of kernel time, in ${count(kernel.count)} launches`
          : "",
      )}
      {stuck && stuck.end - stuck.start > 2e9
        ? tile(
            "fix-first",
            "now",
            "Stuck",
            <span class="bad">{stuck.short}</span>,
            `for ${duration(stuck.end - stuck.start)}`,
          )
        : tile(
            "fix-first",
            "findings",
            "Fix first",
            finding ? <span class="warn">{finding.title}</span> : "Nothing found",
            finding
              ? `${duration(finding.at_stake_ns)} at stake`
              : Math.min(...shares) < 0.5
                ? "The idle time follows no pattern: see the longest gaps"
                : "",
          )}
    </section>
  );
}
