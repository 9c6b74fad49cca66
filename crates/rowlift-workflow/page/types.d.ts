// What the API answers. See docs/serve.md.

interface Failure {
  message: string;
  fix: string | null;
}

interface Counts {
  read: number;
  inserted: number;
  updated: number;
  deleted: number;
  unchanged: number;
  rejected: number;
}

interface StepRun extends Counts {
  name: string;
  kind: string;
  state: string;
  kept: boolean;
  attempts: number;
  started: string | null;
  ended: string | null;
  error: Failure | null;
  output: string[];
}

interface Run extends Counts {
  number: number;
  trigger: string;
  resumes: number | null;
  params: Record<string, string>;
  file: string | null;
  state: string;
  started: string;
  ended: string | null;
  seconds: number;
  error: Failure | null;
  steps: StepRun[];
}

interface Glance {
  number: number;
  state: string;
  started: string;
  seconds: number;
  rows: number;
}

interface Summary {
  name: string;
  description: string | null;
  state: string;
  live: boolean;
  paused: boolean;
  problem: Failure | null;
  schedule: string | null;
  schedule_in_words: string | null;
  watch: string | null;
  next_run: string | null;
  lag_seconds: number | null;
  last_run: Run | null;
  recent: Glance[];
  sample_seconds: number;
  samples: { time: number; rows: number; lag_seconds: number }[];
}

interface Overview {
  version: string;
  now: string;
  workflows: Summary[];
}

interface Step {
  name: string;
  kind: string;
  live: boolean;
  after: string[];
  summary: string;
  pulse: { activity: string; counts: Counts; done: number | null; lag_seconds: number | null } | null;
}

interface Detail extends Summary {
  now: string;
  params: Record<string, string | null>;
  steps: Step[];
}

/** A value in a plot, with its tooltip, and the state that colours it. */
interface Point {
  value: number;
  title: string;
  state?: string;
}

type Content = Node | string | false | null | undefined | Content[];
type Attributes = Record<string, string | number | boolean | null | undefined>;
