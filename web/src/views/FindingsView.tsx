import { Fragment } from "preact";
import { describeCause, describeStake, duration, instant, nameGpu, percent } from "../format";
import {
  type Device,
  type Finding,
  MAX_GAPS,
  MAX_GPUS_PER_FINDING,
  OTHER_CAUSES,
  type Span,
  type Statistics,
  type Subject,
} from "../protocol";
import type { Session } from "../session";
import { MAX_TEXT_LENGTH, withOption } from "../state";
import { showInFlameGraph } from "./LinesView";
import { ShareBar } from "./SortableTable";
import { Verdict } from "./Verdict";
import { type View, withStatistics } from "./view";

/** These findings may span the whole run, so each links to one example event. */
const EXAMPLES: Record<string, Subject> = {
  communication_not_overlapped: "communication",
  straggler: "communication",
  pageable_copies: "pageable_copies",
  tiny_copies: "tiny_copies",
};

/** Shows a gap in the timeline, in the lane of the work that ends it. */
function showGap(
  session: Session,
  { gpu }: Pick<Device, "gpu">,
  gap: { start_ns: number; end_ns: number },
  context = 3,
): void {
  session.show([gap.start_ns, gap.end_ns], context, { subject: "work", span: [gap.end_ns, gap.end_ns], gpu });
}

function showFinding(session: Session, finding: Finding): void {
  const { id, gpu, start_ns: start, end_ns: end } = finding;
  const span: Span = [start, end];
  const subject = EXAMPLES[id];
  // An example from late in the span avoids start-up.
  const late = start + (end - start) * 0.75;
  if (subject) session.goToLocated({ subject, span: [late, late], gpu });
  else if (id === "failed_calls") session.goToLocated({ subject: "api", span });
  else if (id === "slow_step") session.show(span, 3, { subject: "work", span, gpu });
  else showGap(session, finding, finding, 10);
}

export const findingsView: View = {
  title: "Idle and findings",
  options: ["gpu"],
  useContent: (props) => ({
    ...withStatistics(props, (statistics) => (
      <FindingsView session={props.session} statistics={statistics} />
    )),
    alerts: props.statistics?.findings.length,
  }),
};

function IdleLines({ session, statistics }: { session: Session; statistics: Statistics }) {
  return (
    <section class="idle-lines" aria-label="Lines that leave the GPU idle">
      <h3>{statistics.steady ? "Steady idle time" : "Idle time"} by line</h3>
      {statistics.idle_lines.map((line) => (
        <p key={line.name} title={line.name}>
          <button type="button" class="link" onClick={() => showInFlameGraph(session, line, "idle")}>
            {line.short}
          </button>{" "}
          <span class="warn">{duration(line.idle_ns)}</span> {line.reasons[0]?.text}
        </p>
      ))}
    </section>
  );
}

function FindingsView({ session, statistics }: { session: Session; statistics: Statistics }) {
  const { devices, findings } = statistics;
  const device = devices.find((one) => one.gpu === session.state.options.gpu) ?? devices[0];
  if (!device)
    return (
      <p class="empty">
        {statistics.partial ? "No GPU work has been read so far." : "There is no GPU work here."}
      </p>
    );
  const capped = findings.some(
    ({ id }) => findings.filter((other) => other.id === id).length === MAX_GPUS_PER_FINDING,
  );
  const whose = (uuid: string) =>
    devices.flatMap((one) => (devices.length > 1 && one.gpu === uuid ? `, ${nameGpu(one)}` : []));
  return (
    <div class="columns">
      <div>
        <section class="verdict" aria-label="Verdict">
          {!statistics.partial && <Verdict sentences={statistics.verdict} />}
        </section>
        <section aria-label="Findings">
          {findings.length > 0 && <h3>Findings</h3>}
          {statistics.partial && (
            <p class="faint">The file has not been read to its end, so these may change.</p>
          )}
          {findings.map((finding) => (
            <article key={finding.id + finding.gpu}>
              <button type="button" class="link" onClick={() => showFinding(session, finding)}>
                <strong>{finding.title}</strong>
              </button>{" "}
              <span class="warn">
                {describeStake(finding, statistics)}
                {whose(finding.gpu)}
              </span>
              {finding.sites.length > 0 && (
                <p class="sites">
                  At{" "}
                  {finding.sites.map((site, i) => (
                    <Fragment key={site}>
                      {i > 0 && ", "}
                      <code title={site}>{finding.shorts[i]}</code>
                    </Fragment>
                  ))}
                </p>
              )}
              <p>{finding.evidence}</p>
              {!statistics.verdict.includes(finding.advice) && <p class="faint">{finding.advice}</p>}
            </article>
          ))}
          {capped && devices.length > MAX_GPUS_PER_FINDING && (
            <p class="faint">
              A finding is listed only for the {MAX_GPUS_PER_FINDING} GPUs with the most at stake.
            </p>
          )}
        </section>
      </div>
      <div>
        {statistics.idle_lines.length > 0 && <IdleLines session={session} statistics={statistics} />}
        <section aria-label="Idle time">
          <h3>
            Idle for {duration(device.idle_ns)}
            {statistics.steady && " from first work to last"}{" "}
            {devices.length > 1 && (
              <select
                aria-label="GPU"
                value={device.gpu}
                onChange={(event) =>
                  session.update(withOption(session.state, "gpu", event.currentTarget.value))
                }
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
                const name = cause.name === OTHER_CAUSES ? "" : cause.name.slice(0, MAX_TEXT_LENGTH);
                const show = () => {
                  session.update({ search: name });
                  if (gap) showGap(session, device, gap);
                  else
                    session.find(
                      name,
                      (session.state.selection ?? session.status.extent ?? [0])[0] - 1,
                      false,
                    );
                };
                return (
                  <tr key={cause.cause + cause.name}>
                    <td>
                      <button
                        type="button"
                        class="name clip"
                        title={describeCause(cause)}
                        disabled={!gap && (!name || session.saved)}
                        onClick={show}
                      >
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
      </div>
      <section aria-label="Longest gaps">
        <h3>{device.longest_gaps.length < MAX_GAPS ? "Longest gaps" : `The ${MAX_GAPS} longest gaps`}</h3>
        <table>
          <tbody>
            {device.longest_gaps.map((gap) => (
              <tr key={gap.start_ns}>
                <td>
                  <button
                    type="button"
                    class="name clip link"
                    title={describeCause(gap)}
                    onClick={() => showGap(session, device, gap)}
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
