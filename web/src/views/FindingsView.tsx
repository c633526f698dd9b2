import { useState } from "preact/hooks";
import { describeCause, duration, instant, nameGpu, percent } from "../format";
import type { Figures } from "../protocol";
import type { Session } from "../session";
import { ShareBar } from "./SortableTable";

export function FindingsView({ session, figures }: { session: Session; figures: Figures }) {
  const { devices, findings } = figures;
  const [gpu, setGpu] = useState("");
  const device = devices.find((one) => one.gpu === gpu) ?? devices[0];
  if (!device) return <p class="empty">There is no GPU work here.</p>;
  const whose = (uuid: string) =>
    devices.flatMap((one) => (devices.length > 1 && one.gpu === uuid ? `, ${nameGpu(one)}` : []));
  return (
    <div class="columns">
      <section aria-label="Findings">
        <h3>Findings</h3>
        {findings.length === 0 && <p class="faint">None: no known pattern costs enough time here.</p>}
        {findings.map((finding) => (
          <article key={finding.id + finding.gpu}>
            <button
              type="button"
              class="link"
              onClick={() =>
                session.show([finding.start_ns, finding.end_ns], finding.id === "slow_step" ? 3 : 10)
              }
            >
              <strong>{finding.title}</strong>
            </button>{" "}
            <span class="warn">
              {duration(finding.at_stake_ns)} at stake{whose(finding.gpu)}
            </span>
            <p>{finding.evidence}</p>
            <p class="faint">{finding.advice}</p>
          </article>
        ))}
      </section>
      <section aria-label="Idle time">
        <h3>
          Idle for {duration(device.idle_ns)}{" "}
          {devices.length > 1 && (
            <select
              aria-label="GPU"
              value={device.gpu}
              onChange={(event) => setGpu(event.currentTarget.value)}
            >
              {devices.map((one) => (
                <option key={one.gpu} value={one.gpu}>
                  {nameGpu(one)}
                </option>
              ))}
            </select>
          )}
        </h3>
        <table>
          <tbody>
            {device.idle_causes.map((cause) => {
              const gap = device.longest_gaps.find(
                (one) => one.cause === cause.cause && one.name === cause.name,
              );
              const show = () => {
                session.update({ search: cause.name });
                if (gap) session.show([gap.start_ns, gap.end_ns]);
              };
              return (
                <tr key={cause.cause + cause.name}>
                  <td>
                    <button type="button" class="name clip" title={describeCause(cause)} onClick={show}>
                      {describeCause(cause)}
                    </button>
                  </td>
                  <td>{duration(cause.total_ns)}</td>
                  <td>
                    <ShareBar share={cause.total_ns / device.idle_ns}>
                      {percent(cause.total_ns / device.idle_ns)}
                    </ShareBar>
                  </td>
                </tr>
              );
            })}
          </tbody>
        </table>
      </section>
      <section aria-label="Longest gaps">
        <h3>Longest gaps</h3>
        <table>
          <tbody>
            {device.longest_gaps.map((gap) => (
              <tr key={gap.start_ns}>
                <td>
                  <button
                    type="button"
                    class="name clip link"
                    onClick={() => session.show([gap.start_ns, gap.end_ns])}
                  >
                    {describeCause(gap)}
                  </button>
                </td>
                <td>{duration(gap.end_ns - gap.start_ns)}</td>
                <td class="faint">at {instant(gap.start_ns, 1e6)}</td>
              </tr>
            ))}
          </tbody>
        </table>
      </section>
    </div>
  );
}
