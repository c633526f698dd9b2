import { count, duration, instant } from "../format";
import { same, useReply } from "../hooks";
import { type ErrorRow, type Hang, MAX_ERRORS, type Pending, type Stacks } from "../protocol";
import { Stack } from "../Stack";
import type { Session } from "../session";
import { MAX_TEXT_LENGTH } from "../state";
import "../styles/ranks.css";
import { ThreadStacks } from "./ThreadStacks";
import type { View } from "./view";

export const nowView: View = {
  title: "Now",
  useContent({ session, statistics, shown }) {
    // While hidden it asks once, so that the server sends the final stacks as it stops.
    const { answer: stacks } = useReply(session.link, "stacks", {}, shown ? session.every(500) : null);
    const { hangs, pending_count, snapshot_count } = session.status;
    return {
      body: <NowView session={session} errors={statistics?.errors} stacks={stacks} />,
      ready: !!statistics,
      alerts: hangs.length + pending_count + (statistics?.errors.length ?? 0) + snapshot_count,
    };
  },
};

function PendingStack({ item, stacks }: { item: Pending; stacks?: Stacks }) {
  const keyOf = ({ what, pid, tid, start }: Pick<Pending, "what" | "pid" | "tid" | "start">) => [
    what,
    pid,
    tid,
    start,
  ];
  const found = stacks?.pending.find((one) => same(keyOf(one), keyOf(item)));
  return found ? <Stack frames={found.stack} /> : null;
}

function Hangs({ session, hangs }: { session: Session; hangs: Hang[] }) {
  return (
    <section class="pad hangs" aria-label="Hangs">
      <h3>Hangs{session.status.ended && " at the end"}</h3>
      {hangs.map((hang) => (
        <article key={`${hang.communicator} ${hang.name} ${hang.waiting[0]}`}>
          <button
            type="button"
            class="link"
            onClick={() => session.show([hang.start_ns, hang.start_ns + hang.duration_ns], 3)}
          >
            <strong>{hang.text}</strong>
          </button>
          <p class="faint">
            Communicator {hang.communicator || "unknown"}
            {hang.site && `, called at ${hang.site}`}
          </p>
          {hang.culprits.map((one) => (
            <p class="faint" key={`${one.pid} ${one.rank}`}>
              {one.rank >= 0 && `Rank ${one.rank}: `}pid {one.pid}
              {one.host && ` on ${one.host}`}
              {one.site && `, at ${one.site}`}
            </p>
          ))}
          {hang.absent.length > hang.culprits.length && (
            <p class="faint">
              These are the first {hang.culprits.length} of {count(hang.absent.length)} ranks.
            </p>
          )}
        </article>
      ))}
    </section>
  );
}

function NowView({ session, errors, stacks }: { session: Session; errors?: ErrorRow[]; stacks?: Stacks }) {
  const { hangs, pending, pending_count, snapshots, snapshot_count, ended } = session.status;
  const list = (title: string, items: Pending[]) => (
    <section aria-label={title}>
      <h3>
        {title}
        {ended && " at the end"}
      </h3>
      {items.length === 0 && <p class="faint">None.</p>}
      {items.map((item) => (
        <article key={`${item.pid} ${item.tid}`}>
          <button
            type="button"
            class="link"
            title={item.name}
            onClick={() => session.show([item.start, item.end], 3, item.lane)}
          >
            <strong>{item.short}</strong>
          </button>{" "}
          <span class="warn">for {duration(item.end - item.start)}</span>
          <p class="faint">
            pid {item.pid}, thread {item.tid}
            {item.range && `, in range ${item.range}`}
          </p>
          <PendingStack item={item} stacks={stacks} />
        </article>
      ))}
      {pending_count > pending.length && (
        <p class="faint">
          Only the oldest {pending.length} of {count(pending_count)} calls and launches are listed.
        </p>
      )}
    </section>
  );
  return (
    <>
      {hangs.length > 0 && <Hangs session={session} hangs={hangs} />}
      <div class="columns even">
        {list(
          "Blocked calls",
          pending.filter((item) => item.what === "call"),
        )}
        {list(
          "Unfinished launches",
          pending.filter((item) => item.what !== "call"),
        )}
        <section aria-label="Errors">
          <h3>Errors</h3>
          {!errors && <p class="faint">{session.waiting}</p>}
          {errors?.length === 0 && <p class="faint">None.</p>}
          {errors?.map((error) => (
            <article key={error.name + error.error}>
              <button
                type="button"
                class="link"
                onClick={() =>
                  session.goToLocated({
                    subject: "api",
                    span: [error.first_at_ns, error.first_at_ns],
                    name: error.name.slice(0, MAX_TEXT_LENGTH),
                  })
                }
              >
                <strong>{error.error}</strong>
              </button>
              <p class="faint">
                {count(error.count)} from {error.name}, the first at {instant(error.first_at_ns, 1e3)}
              </p>
            </article>
          ))}
          {errors?.length === MAX_ERRORS && (
            <p class="faint">Only the first {MAX_ERRORS} distinct errors are kept.</p>
          )}
        </section>
        {snapshots.length > 0 && (
          <section aria-label="Snapshots">
            <h3>Snapshots</h3>
            {snapshots.toReversed().map((snapshot) => (
              <article key={snapshot.path}>
                <button
                  type="button"
                  class="link"
                  onClick={() => session.show([snapshot.start_ns, snapshot.end_ns], 1)}
                >
                  <strong>{snapshot.reason}</strong>
                </button>
                <p class="faint">{snapshot.path}</p>
              </article>
            ))}
            {snapshot_count > snapshots.length && (
              <p class="faint">
                These are the latest {snapshots.length} of {count(snapshot_count)}.
              </p>
            )}
          </section>
        )}
      </div>
      <ThreadStacks session={session} stacks={stacks} />
    </>
  );
}
