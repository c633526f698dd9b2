// Mirrors streamprof/net/view.py. Times are nanoseconds from the first event.

export interface Query {
  width: number;
  /** null leaves it to the server. */
  span: number | null;
  /** null follows the newest events. */
  end: number | null;
}

export interface Row {
  name: string;
  short: string;
  count: number;
  total_ns: number;
  max_ns: number;
  failed: number;
}

export interface Table {
  rows: Row[];
  names: number;
  count: number;
  total_ns: number;
}

export interface GpuState {
  uuid: string;
  name: string;
  busy: number | null;
  busy_in_view: number | null;
}

export interface Label {
  kind: string;
  name: string;
  short: string;
}

export interface Lane {
  group: string;
  title: string;
  start: number[];
  end: number[];
  label: number[];
  count: number[];
  total_ns: number[];
  longest_ns: number[];
}

export interface Timeline {
  start: number;
  end: number;
  lanes: Lane[];
  hidden_lanes: number;
  labels: Label[];
  lost: [number, number][];
  forgotten_until: number | null;
}

export interface View {
  title: string;
  mode: "live" | "file" | "replay";
  ended: boolean;
  exit_status: number | null;
  notices: string[];
  events: number;
  rate: number;
  lost: number;
  untimed: number;
  gpus: GpuState[];
  tables: Record<"kernels" | "api" | "memory", Table>;
  timeline: Timeline | null;
}
