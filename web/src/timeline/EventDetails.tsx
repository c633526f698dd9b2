import { count, duration, instant, size } from "../format";
import type { CollectiveCall, Details, Node, Place } from "../protocol";
import { Stack } from "../Stack";

const LINKS_SHOWN = 3;

interface Props {
  event: Details;
  onGo: (place: Place) => void;
  onClose: () => void;
}

export function EventDetails({ event, onGo, onClose }: Props) {
  const rows = [
    ["duration", `${count(event.end - event.start)} ns`],
    ["start", instant(event.start, 1)],
    ...(event.delay === null ? [] : [["after launch", duration(event.delay)]]),
    ...Object.entries(event.origin),
  ];
  return (
    <aside class="details scroll" aria-label="Details">
      <header>
        <strong aria-live="polite">{event.name}</strong>
        <button type="button" aria-label="Close" onClick={onClose}>
          ×
        </button>
      </header>
      {event.links.slice(0, LINKS_SHOWN).map((link) => (
        <button key={`${link.lane} ${link.start}`} type="button" class="link" onClick={() => onGo(link)}>
          {event.kind === "api" ? "Launched" : "Launched by"} {link.name}
        </button>
      ))}
      {event.link_count > LINKS_SHOWN && (
        <p class="faint">and {count(event.link_count - LINKS_SHOWN)} more</p>
      )}
      <Fields rows={rows} />
      {event.collectives.length > 0 && (
        <section aria-label="Collectives">
          {event.collectives.map((one, i) => (
            <p key={i}>{describeCollective(one)}</p>
          ))}
          {event.collective_count > event.collectives.length && (
            <p class="faint">and {count(event.collective_count - event.collectives.length)} more</p>
          )}
        </section>
      )}
      {event.stack.length > 0 && <Stack frames={event.stack} />}
      {event.nodes.length > 0 && <Nodes nodes={event.nodes} />}
      <Fields rows={Object.entries(event.fields)} />
    </aside>
  );
}

function describeCollective(call: CollectiveCall): string {
  const [number, bytes] = [
    call.sequence >= 0 && `number ${count(call.sequence)}`,
    call.bytes > 0 && `(${size(call.bytes)})`,
  ];
  return [
    [call.name, number, bytes].filter(Boolean).join(" "),
    call.rank >= 0 && `as rank ${call.rank}${call.size > 0 ? ` of ${count(call.size)}` : ""}`,
    call.peer >= 0 && `with rank ${call.peer}`,
    call.communicator && `on communicator ${call.communicator}`,
  ]
    .filter(Boolean)
    .join(", ");
}

function Nodes({ nodes }: { nodes: Node[] }) {
  return (
    <section aria-label="Nodes">
      <h3>Nodes, which were not timed</h3>
      {nodes.map((node, i) => (
        <p key={i} class="node" title={node.name}>
          <span class="clip">
            {count(node.count)} × {node.name}
          </span>
          <span class="faint">{node.site}</span>
        </p>
      ))}
    </section>
  );
}

function Fields({ rows }: { rows: string[][] }) {
  return (
    <dl>
      {rows.map(([key, value]) => (
        <div key={key}>
          <dt>{key}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
