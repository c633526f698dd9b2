// Generated from streamprof/net/dashboard by `python web/generate_protocol.py`. Do not edit it.
// Times are nanoseconds from the stream's origin.

export const REASONS = {"dataloader": "waiting for a DataLoader", "gc": "collecting garbage", "compile": "compiling", "import": "importing", "io": "saving or other I/O", "sleep": "sleeping", "gil": "waiting for the GIL", "wait": "waiting for a lock or another process", "python": "running Python", "sync": "synchronizing", "cuda_call": "inside a CUDA call", "queued": "launched, and not yet started", "host": "in the host's own code", "tracing": "tracing's own cost", "unknown": "not seen"};
export const MAX_GPUS_PER_FINDING = 3;
export const MAX_GAPS = 10;
export const MAX_ERRORS = 100;
export const OTHER_CAUSES = "(others)";
export const DETECTED_STEPS = "(detected)";
export const DOWNLOAD_FORMATS = {".json.gz": "Kineto JSON", ".pftrace": "Perfetto", ".arrows": "Recording", ".parquet": "Parquet", ".pprof": "pprof", ".html": "HTML report"};

/** The fields of each question, by its tag. */
export interface Questions {
  status: Record<string, never>;
  /** Pauses or resumes the job's tracing. */
  pause: {
    paused: boolean;
  };
  stacks: Record<string, never>;
  overview: {
    /** The number of slices. */
    width: number;
  };
  timeline: {
    width: number;
    /** The length to show. By default it is the last seconds of a live source, or all of a finished one. */
    span?: number | null;
    /** By default the timeline follows the newest events. */
    end?: number | null;
    first_lane?: number;
    /** A lane to draw even if it is empty. Its page of lanes is sent, whatever `first_lane` says. */
    lane?: LaneKey | null;
    search?: string;
    /** Whether to include the lanes of threads that only wait. */
    waiting?: boolean;
  };
  figures: {
    /** The selection. By default it is the whole run. */
    span?: Span | null;
    table?: TableName;
    /** A filter and sort for `table`, whose result is sent as `listed`. */
    listing?: Listing | null;
  };
  /** The same question under another tag, so that a page can poll both a selection and the whole run. */
  selected: {
    /** The selection. By default it is the whole run. */
    span?: Span | null;
    table?: TableName;
    /** A filter and sort for `table`, whose result is sent as `listed`. */
    listing?: Listing | null;
  };
  steps: {
    /** The selection. By default it is the whole run. */
    span?: Span | null;
  };
  lines: {
    by?: Grouping;
    /** The selection. By default it is the whole run. */
    span?: Span | null;
    listing?: Listing;
  };
  flames: {
    width: number;
    of?: "gpu" | "idle";
    /** The selection. By default it is the whole run. */
    span?: Span | null;
    /** Whether each run of framework frames is one bar. */
    fold?: boolean;
    /** The id of the bar that takes the whole width. */
    zoom?: number;
    search?: string;
  };
  ranks: {
    span?: Span | null;
    /**
     * The name of the range whose repeats are the columns, or `DETECTED_STEPS`. If empty, they are slices of
     * time.
     */
    step?: string;
  };
  compare: {
    baseline: Span;
    /** By default it is the latest span that is as long as the baseline. */
    span?: Span | null;
    listing?: Listing;
  };
  /** Describes the event at a `Place`. */
  details: {
    lane: LaneKey;
    /** It begins at the event's start. */
    span: Span;
    end: number;
    twin?: number;
  };
  /** Finds the longest event of a lane that starts in a span. */
  pick: {
    lane: LaneKey;
    span: Span;
  };
  /** Finds the next match after an event or a time, and wraps around at the end. */
  search: {
    text: string;
    after: Place | number;
    backwards?: boolean;
  };
  /** Finds the next event of the same lane. */
  neighbour: {
    after: Place;
    backwards?: boolean;
  };
  /**
   * Finds the event that a link leads to: the one of its subject that starts nearest to the start of a span.
   */
  locate: {
    subject: Subject;
    span: Span;
    gpu?: string;
    pid?: number | null;
    /** Among events that start together, one whose name starts with this is preferred. */
    name?: string;
  };
  download: {
    span: Span | null;
    /** One of the extensions in `DOWNLOAD_FORMATS`. */
    format: string;
  };
}

/** The answer to each question, by its tag. */
export interface Answers {
  status: Status;
  pause: PauseState;
  stacks: Stacks;
  overview: Overview | null;
  timeline: Timeline | null;
  figures: Statistics;
  selected: Statistics;
  steps: StepChart;
  lines: OriginTable;
  flames: FlameGraph;
  ranks: Ranks;
  compare: Comparison;
  details: Details | null;
  pick: Place | null;
  search: Match | null;
  neighbour: Place | null;
  locate: Place | null;
  download: Blob;
}

export interface Bar {
  /** It names the same stack in every answer with the same folding. A merged bar has its parent's. */
  id: number;
  /**
   * A leaf is GPU work or an idle reason. A merged bar stands for the `hidden` bars that are too narrow to
   * see.
   */
  sort: "framework" | "library" | "user" | "leaf" | "merged" | "root";
  name: string;
  /** A frame's "file:line". */
  place: string;
  /** `place` without its folders. */
  short: string;
  depth: number;
  /** Its distance from the left edge of the bar that is zoomed into. */
  offset_ns: number;
  total_ns: number;
  /** For a framework frame, how many others are folded into it. */
  hidden: number;
  matches: boolean;
}

/** The spans in which events were lost or tracing was paused, so that an empty lane does not mean idle. */
export interface BlindSpots {
  lost: [number, number][];
  paused: [number, number][];
}

/**
 * A step's time. `stages` and `classes` each add up to `busy_ns`, and `idle` to the rest. The largest is
 * first.
 */
export interface Budget {
  total_ns: number;
  busy_ns: number;
  stages: Record<string, number>;
  classes: Record<string, number>;
  idle: Record<string, number>;
}

/**
 * Why a GPU was idle. `cause` is "call" or "range" if the host had not launched yet and was inside the one
 * that `name` gives, and "host" if it was in its own code. It is "queued" if the work had been launched, and
 * was waiting. It is "lost" where events were lost, and "unknown" if the launch was not seen.
 */
export interface Cause {
  cause: string;
  name: string;
  total_ns: number;
}

/** One name's count and time in each of two runs. */
export interface Change {
  name: string;
  count_before: number;
  count_after: number;
  total_before_ns: number;
  /** Both totals are of the counted events, whole, even where the edge of a window cuts one. */
  total_after_ns: number;
  /**
   * The change in the mean duration, or in the scaled total, as a fraction. It is None if there is no base.
   */
  change: number | null;
  /** The time that the change costs the second run; negative for a gain. */
  added_ns: number;
}

export interface ChangeRow extends Change {
  short: string;
}

export interface ChangeTable {
  title: string;
  rows: ChangeRow[];
  /** How many rows it has, including those that are not in the file. */
  names: number;
  /** Whether it compares totals that are scaled to the same work, and not means. */
  scaled: boolean;
}

/** These are the fields of a `Collective`. */
export interface CollectiveCall {
  name: string;
  bytes: number;
  communicator: string;
  rank: number;
  size: number;
  sequence: number;
  peer: number;
}

/** The collectives of one operation and size on one communicator. Counts and times are summed over ranks. */
export interface CollectiveRow {
  name: string;
  /** It is empty for those that are known only by their kernels' names. */
  communicator: string;
  library: string;
  /** How many ranks the communicator has, or -1 if that is not known. */
  size: number;
  /** The size of each one, or 0 if that is not known. */
  bytes: number;
  count: number;
  /** How many of `count` were found on another rank too. */
  matched: number;
  total_ns: number;
  waiting_ns: number;
  transfer_ns: number;
  algorithm_bytes_per_second: number;
  bus_bytes_per_second: number;
}

export interface Comparison {
  /** The span that was compared with the baseline. */
  span: Span;
  rows: ChangeRow[];
  /** How many rows match the filter, including those that are not sent. */
  names: number;
  notes: string[];
}

/** A rank that a hang is waiting for. */
export interface Culprit {
  rank: number;
  pid: number;
  host: string;
  /** One of "dead", "mismatch", "silent", "absent", "busy" or "blocked". */
  state: string;
  /** The line that it is at or, for "mismatch" and "blocked", that of the call that it is in. */
  site: string;
  text: string;
}

export interface Details extends Place {
  kind: string;
  name: string;
  /** What is known of its site, operator and stage or, for a host sample, of what the thread was doing. */
  origin: Record<string, string>;
  /** Its Python stack, innermost first. */
  stack: StackFrame[];
  /**
   * The other fields that differ from their defaults. They are text, because ids and epoch times are too
   * large.
   */
  fields: Record<string, string>;
  /** For GPU work, the time from its launch to its start. */
  delay: number | null;
  /**
   * The call that launched it or, for a call, the first of the `link_count` pieces of work that it launched.
   */
  links: LinkedEvent[];
  link_count: number;
  /** For a graph that was traced whole, what was captured into it. */
  nodes: Node[];
  /** For a communication kernel, the first of the `collective_count` that it ran. A group has several. */
  collectives: CollectiveCall[];
  collective_count: number;
}

/** One physical GPU's busy time, idle time and memory. */
export interface Device {
  gpu: string;
  name: string;
  ranks: number[];
  start_ns: number;
  span_ns: number;
  busy_ns: number;
  idle_ns: number;
  comm_ns: number;
  compute_ns: number;
  overlap_ns: number;
  idle_causes: Cause[];
  longest_gaps: Gap[];
  launch_delay: Timing | null;
  live_bytes: number;
  peak_bytes: number;
  /** The part of the span that is neither busy nor idle, because tracing was paused. */
  paused_ns: number;
}

/** The calls of one CUDA function that failed with one error. */
export interface ErrorRow {
  name: string;
  error: string;
  count: number;
  total_ns: number;
  first_at_ns: number;
}

/** Something to fix, with the time that it costs, the evidence for it, and advice. */
export interface Finding {
  id: string;
  title: string;
  at_stake_ns: number;
  evidence: string;
  advice: string;
  /** With `end_ns`, a span of time in which the problem can be seen. */
  start_ns: number;
  end_ns: number;
  gpu: string;
  /** The lines to change, the likeliest first. */
  sites: string[];
  /** The time at stake as a share of the steady state, and so of the mean step, or else of the whole run. */
  share: number;
}

export interface FindingRow extends Finding {
  /** Its `sites`, without their folders. */
  shorts: string[];
}

export interface FlameGraph {
  /**
   * Each is followed by those under it. The first ones are the path from the root to the bar that is zoomed
   * into.
   */
  bars: Bar[];
  /** The depth of that bar. It is 0 if the question's `zoom` is not in the graph. */
  zoom_depth: number;
  /** All the GPU time or idle time. The root has the part of it that has a stack. */
  whole_ns: number;
  /** The time in the whole graph under frames that match the search, if there is one. */
  matching_ns: number | null;
}

/** The fields of a report that the page gets as they are, except that times count from the origin. */
export interface FromReport {
  start_ns: number;
  end_ns: number;
  counts: Record<string, number>;
  lost: number;
  coverage: number;
  devices: Device[];
  errors: ErrorRow[];
  notes: string[];
  verdict: string[];
  steps: Steps | null;
}

/** An idle gap, with the cause of most of it. */
export interface Gap {
  start_ns: number;
  end_ns: number;
  cause: string;
  name: string;
}

export type Grouping = "operator" | "site" | "stage";

/** A collective that some ranks have been in for a second or more. */
export interface Hang {
  communicator: string;
  name: string;
  sequence: number;
  bytes: number;
  /** The first culprit's state, or "stuck" if there is none. */
  reason: string;
  start_ns: number;
  duration_ns: number;
  /** The line that called it. */
  site: string;
  waiting: number[];
  /** The ranks that it is waiting for. */
  absent: number[];
  /** What is known of the first of those. */
  culprits: Culprit[];
  /** All of that in words. */
  text: string;
}

/**
 * A name in the timeline. Long names are cut, so the server says whether the whole name matches the search.
 */
export type Label = [kind: string, name: string, short: string, matches: boolean, reason: string];

/** The pid, the sort of lane, then the device and stream, or the tid and the depth or worker. */
export type LaneKey = [number, number, number, number];

/** A lane's marks, as columns. A mark stands for `count` events, and has the label of the longest. */
export interface LaneMarks {
  key: LaneKey;
  /** The name of a thread's lane, such as "calls". A GPU's stream has none. */
  thread_lane: string | null;
  /** Whether the thread has one such lane for each depth. */
  nested: boolean;
  start: number[];
  length: number[];
  /** Positions in the timeline's `labels`. */
  label: number[];
  count: number[];
  total: number[];
  longest: number[];
}

export interface LinkedEvent extends Place {
  name: string;
}

/** A table's filter and sort. The server applies them, because a table may have more rows than it sends. */
export interface Listing {
  containing: string;
  /** The field to sort by. If it is empty, the table keeps its own order. */
  order: string;
  descending: boolean;
}

export interface Match extends Place {
  /** Its position among the `matches`, from 1. */
  number: number;
  matches: number;
}

/** A `GraphNode`, with short names. */
export interface Node {
  name: string;
  count: number;
  site: string;
}

/** A line, an operator or a stage. Only a line has idle time. */
export interface OriginRow {
  /** For a line, "file:line in function". */
  name: string;
  short: string;
  count: number;
  gpu_ns: number;
  /** Its share of all GPU time. */
  share: number;
  idle_ns: number;
  /** The one with the most time is first. */
  reasons: Reason[];
}

export interface OriginTable {
  rows: OriginRow[];
  /** How many rows match the filter, including those that are not sent. */
  names: number;
  /** The share of GPU time that is in any row, if there is GPU time. */
  known_share: number | null;
}

/** For each equal slice of the run, the share of its time in each class, as a mean over the GPUs. */
export interface Overview extends BlindSpots {
  start: number;
  end: number;
  compute: number[];
  comm: number[];
  copy: number[];
  /** How many of the `gpu_count` GPUs were sampled for the mean. */
  gpus: number;
  gpu_count: number;
}

export interface PauseState {
  paused: boolean;
}

/** A call that has not returned, or GPU work that has not finished. */
export interface Pending {
  what: string;
  name: string;
  range: string;
  pid: number;
  tid: number;
  short: string;
  lane: LaneKey;
  start: number;
  end: number;
}

/** The stack of the `Pending` that has the same `what`, `pid`, `tid` and `start`. */
export interface PendingStack {
  what: string;
  pid: number;
  tid: number;
  start: number;
  stack: StackFrame[];
}

/** Identifies one event of the timeline. */
export interface Place {
  lane: LaneKey;
  start: number;
  end: number;
  /** Its index among the lane's events that have the same start and end. */
  twin: number;
}

export interface Process {
  pid: number;
  name: string;
  host: string;
  rank: number;
  state: string;
  clock_offset_ns: number;
}

/**
 * One rank's nanoseconds of each kind, for each column between two of `edges`. `compute` and `comm` may
 * overlap.
 */
export interface RankColumns {
  rank: number;
  gpu: string;
  pid: number;
  edges: number[];
  busy: number[];
  compute: number[];
  comm: number[];
}

export interface Ranks {
  rows: RankColumns[];
  /** An HTML file may have fewer rows than this. */
  rank_count: number;
  /** How many steps there are. The columns are the latest of those. */
  step_count: number;
  has_detected_steps: boolean;
  /** Who waits for whom, in words. */
  waiting: string;
  stragglers: number[];
  /** The first of `collective_count`. */
  collectives: CollectiveRow[];
  collective_count: number;
}

export interface Reason {
  /** Why the GPU was idle, and which line was waited for. */
  text: string;
  total_ns: number;
}

/** A row of any table of the report. Each optional field belongs to one of the tables. */
export interface Row extends Timing {
  name: string;
  short: string;
  /**
   * It is missing for a range that the server has not seen, such as one that ended before the server began.
   */
  share: number | null;
  /** The mean duration in each slice of the run. */
  trend: (number | null)[];
  /** The edges of the bars, and the count in each. */
  histogram: [number[], number[]];
  shapes?: Shape[];
  group?: string;
  failed?: number;
  bytes?: number;
  bytes_per_second?: number;
  pageable_count?: number;
  pageable_ns?: number;
  tiny_count?: number;
  tiny_ns?: number;
  gpu_ns?: number;
  kernels?: number;
}

export interface SavedDiff {
  before: Side;
  after: Side;
  kernel_total: Change;
  notes: string[];
  tables: ChangeTable[];
}

export interface SavedRun {
  title: string;
  is_selection: boolean;
  /** Those that are in the timelines. */
  processes: Process[];
  /** Those that there were at the end, in words. */
  hangs: string[];
  statistics: Statistics;
  steps: StepChart;
  /** The table for each grouping. */
  lines: Record<string, OriginTable>;
  /** For each measure, the graph with framework frames folded, and the one without. */
  flames: Record<string, [FlameGraph, FlameGraph]>;
  /** The Ranks tab by time and by detected step, if the run has ranks or collectives. */
  ranks: Record<string, Ranks>;
  timelines: SavedTimeline[];
}

export interface SavedTimeline {
  title: string;
  /** The number of its step. The whole run has none. */
  step: number | null;
  /** That of the step or the run. The timeline may reach further. */
  span: [number, number];
  ns_per_mark: number;
  timeline: Timeline;
}

/** A kernel's launches with one grid and block. */
export interface Shape extends Timing {
  grid: [number, number, number];
  block: [number, number, number];
  /**
   * The share of a multiprocessor's warps that such blocks can fill. It is None on a GPU that is not known.
   */
  occupancy: number | null;
}

/** One of the two runs. */
export interface Side {
  /** The name of its file or folder. An address may hold a token, so it has none. */
  title: string;
  verdict: string[];
  /** That of the steady state, if there is a `step`, and otherwise of the whole run. */
  busy_share: number;
  step: Budget | null;
}

/** A steady step that took much longer than the usual one. */
export interface SlowStep {
  number: number;
  start_ns: number;
  budget: Budget;
  /** What it has that the usual step lacks, in words. */
  difference: string;
}

export interface Snapshot {
  path: string;
  reason: string;
  start_ns: number;
  end_ns: number;
}

/** A start and an end. */
export type Span = [number, number];

export interface StackFrame {
  function: string;
  /** Its "file:line". */
  place: string;
  /** `place` without its folders. */
  short: string;
  owner: "framework" | "library" | "user";
  is_site: boolean;
}

export interface Stacks {
  pending: PendingStack[];
  /** The first of `thread_count`. Main threads come first, and those that only wait come last. */
  threads: ThreadStack[];
  thread_count: number;
}

/** A `Report`, in which each table has only its rows with the most time. */
export interface Statistics extends FromReport {
  findings: FindingRow[];
  /** If it is there, the next three fields describe it. A selection has none: they describe all of that. */
  steady: SteadySpan | null;
  top_kernels: TopKernel[];
  /** The lines with the most idle time, over all GPUs. */
  idle_lines: OriginRow[];
  /** The line with the most GPU time. */
  busiest_line: OriginRow | null;
  kernels: Table;
  api: Table;
  copies: Table;
  ranges: Table;
  /** The rows that the question's listing asks for. */
  listed: Table | null;
  /** Whether the source is a file that had not been read to its end. */
  partial: boolean;
}

export interface Status {
  /** A random id, by which a page that reconnects tells whether this is the same server. */
  server: string;
  title: string;
  mode: "file" | "live" | "replay";
  ended: boolean;
  pausable: boolean;
  paused: boolean;
  budget: number;
  exit_status: number | null;
  progress: number | null;
  notices: string[];
  /** The code of each notice, in the same order. */
  notice_codes: string[];
  recording: string | null;
  /**
   * The epoch time that all other times count from. It is text, because it does not fit a JavaScript number.
   */
  origin: string;
  extent: Span | null;
  events: number;
  rate: number;
  lag_ns: number | null;
  lost: number;
  processes: Process[];
  /** The latest of `snapshot_count`. */
  snapshots: Snapshot[];
  snapshot_count: number;
  /** The oldest of `pending_count`. */
  pending: Pending[];
  pending_count: number;
  hangs: Hang[];
}

/** The run without its start-up and teardown. */
export interface SteadySpan {
  start_ns: number;
  end_ns: number;
  busy_share: number;
  startup_ns: number;
  teardown_ns: number;
}

/** A step, a run of steps, or the time between two steps. */
export interface StepBar {
  start_ns: number;
  end_ns: number;
  /** How many steps came before it. */
  number: number;
  steps: number;
  /** One of "steady", "warm_up", "other_phase" and "partly_traced". */
  phase: string;
  /** That of its mean step. */
  budget: Budget;
  /** If its steps are slow, what they have that the usual step lacks. */
  difference: string;
}

export interface StepChart {
  bars: StepBar[];
  /** The budget of the mean steady step among the bars. */
  mean: Budget | null;
  steady_count: number;
  /** That of the process whose steps these are, or -1. */
  rank: number;
  /** Whether the bars are the selection's. One that holds fewer than two gets those of the whole run. */
  selected: boolean;
  /** Whether the steps were found in the selection alone, and so are numbered from its start. */
  renumbered: boolean;
}

/** The steps of one process. All but `count` are of the steady ones. */
export interface Steps {
  count: number;
  steady_count: number;
  mean_ns: number;
  p50_ns: number;
  p99_ns: number;
  max_ns: number;
  /** The name of the ranges that mark the steps. It is empty if they were found from the launches. */
  range: string;
  pid: number;
  rank: number;
  gpu: string;
  /** The time between steady steps that went to other work, such as evaluation. */
  other_phases_ns: number;
  /** That of the mean step. */
  budget: Budget;
  slowest: SlowStep[];
}

/** The sort of event that a link leads to. */
export type Subject = "api" | "communication" | "copies" | "kernels" | "pageable_copies" | "ranges" | "tiny_copies" | "work";

export interface Table {
  rows: Row[];
  /** How many rows match the filter, including those that are not sent. */
  names: number;
  total_ns: number;
}

export type TableName = "api" | "copies" | "kernels" | "ranges";

export interface ThreadStack {
  lane: LaneKey;
  pid: number;
  tid: number;
  /** The pid of the untraced child process that it is in, or -1. */
  worker: number;
  /** It has no folders, and is empty if the stack has only the framework's frames. */
  site: string;
  doing: string;
  /** When it arrived at this stack. */
  start: number;
  end: number;
  /** Whether the source is running but sampling has stopped, so that the thread may be elsewhere by now. */
  stale: boolean;
  stack: StackFrame[];
}

export interface Timeline extends BlindSpots {
  start: number;
  end: number;
  /** One page of the `lane_count` lanes, from `first_lane` on. */
  lanes: LaneMarks[];
  first_lane: number;
  lanes_a_page: number;
  lane_count: number;
  /** How many threads only wait. Their lanes are sent only if the question asks for them. */
  waiting_threads: number;
  labels: Label[];
  tracks: Track[];
  /** Whether there were more counters than the server keeps. */
  more_tracks: boolean;
  /** Whether only a downsampled view of the span is left. */
  coarse: boolean;
}

/** The number and durations of some events. */
export interface Timing {
  count: number;
  total_ns: number;
  mean_ns: number;
  p50_ns: number;
  p99_ns: number;
  max_ns: number;
  /** When the longest began. */
  max_at_ns: number;
}

export interface TopKernel {
  short: string;
  count: number;
  share: number;
}

/** A counter. For each pixel in which it changes, it has the time, the highest value and the last value. */
export interface Track {
  pid: number;
  device: number;
  gpu: string;
  name: string;
  unit: string;
  time: number[];
  peak: number[];
  last: number[];
}
