import { count, duration, instant } from "../format";
import type { Figures, Pending } from "../protocol";
import type { Session } from "../session";

export function NowView({ session, figures }: { session: Session; figures: Figures }) {
  const { pending, ended } = session.status;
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
            onClick={() => session.show([item.start, item.end])}
          >
            <strong>{item.short}</strong>
          </button>{" "}
          <span class="warn">for {duration(item.end - item.start)}</span>
          <p class="faint">
            pid {item.pid}, thread {item.tid}
            {item.range && `, in range ${item.range}`}
          </p>
        </article>
      ))}
    </section>
  );
  return (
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
        {figures.errors.length === 0 && <p class="faint">None.</p>}
        {figures.errors.map((error) => (
          <article key={error.name + error.error}>
            <button
              type="button"
              class="link"
              onClick={() => session.goToNamed(error.name, [error.first_at_ns, error.first_at_ns])}
            >
              <strong>{error.error}</strong>
            </button>
            <p class="faint">
              {count(error.count)} from {error.name}, the first at {instant(error.first_at_ns, 1e3)}
            </p>
          </article>
        ))}
      </section>
      {session.status.snapshots.length > 0 && (
        <section aria-label="Snapshots">
          <h3>Snapshots</h3>
          {session.status.snapshots.toReversed().map((snapshot) => (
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
        </section>
      )}
    </div>
  );
}
