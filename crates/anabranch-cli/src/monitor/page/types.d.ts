// What the monitor serves under /data.

export interface Overview {
  backend: string;
  surveyed_at: number | null;
  is_unreachable: boolean;
  failures: string[];
  free_bytes: number | null;
  streams: Stream[];
}

export interface Stream {
  name: string;
  max_bytes: number | null;
  max_age_seconds: number | null;
  partitions: Partition[];
  groups: Group[];
  history: Point[];
}

export interface Partition {
  partition: number;
  first_offset: number | null;
  last_offset: number | null;
  events: number;
  bytes: number | null;
}

export type Status = "caught-up" | "working" | "behind" | "stalled" | "overtaken";

export interface Group {
  stream: string;
  group: string;
  status: Status;
  partitions: GroupPartition[];
  history: Point[];
}

export interface GroupPartition {
  step?: string;
  partition: number;
  status: Status;
  committed: number | null;
  lag: number;
  lag_seconds: number;
  dead_letters: number;
}

export interface Point {
  at: number;
  rate: number;
  lag: number;
}

/** An event, or with an error a dead letter. */
export interface Sample {
  step?: string;
  partition: number;
  offset: number;
  at: number;
  key: string | null;
  headers: [string, string][];
  body: string;
  error?: string;
  attempts?: number;
}
