// The fields of the protos' messages that the page reads, as their JSON has them.

interface Answer {
  snapshot: { stale: boolean; ageMs: string; revision: string };
  warnings: { message: string }[];
}
interface PodRef {
  namespace: string;
  name: string;
  hidden: boolean;
}
interface Assignment {
  node: string;
  count: number;
}
interface Violation {
  field: string;
  description: string;
}
interface Fix {
  steps: { description: string; command: string; kind: string }[];
  manifest: string;
}
interface Limit {
  name: string;
  resource: string;
  requested: string;
  used: string;
  limit: string;
}
interface Hold {
  gate: string;
  cause: string;
  summary: string;
  notes: string[];
  limits: Limit[];
  podSet: string;
}

interface WorkloadForecast {
  outcome: string;
  summary: string;
  startsBy?: string;
  holds: Hold[];
  assignments: Assignment[];
  victims: PodRef[];
  newNodes?: { summary: string };
  queue?: { summary: string };
  fixes: Fix[];
}
interface FunnelStage {
  label: string;
  remaining: number;
}

interface GpuTally {
  total: number;
  used: number;
  free: number;
  stranded: number;
  strandedBy: { reason: string; count: number }[];
}
interface GpuNode {
  name: string;
  group: string;
  gpus: GpuTally;
}
interface GpuModel {
  model: string;
  resource: string;
  unit: string;
  gpus: GpuTally;
  largestPod: number;
  nodes: GpuNode[];
}
interface NodeDetail {
  name: string;
  labels: Record<string, string>;
  taints: string[];
  pods: { pod: PodRef; gpus: number }[];
}

interface PendingGroup {
  summary: string;
  lasting: boolean;
  pods: string;
  gpus: string;
  since?: string;
  fix?: Fix;
  ownerCount: number;
  owners: { kind: string; namespace: string; name: string; pods: string; gpus: string }[];
}
interface QueueUse {
  name: string;
  pendingWorkloads: number;
  quotas: { flavor: string; resource: string; used: string; nominal: string; fullness: number }[];
}

/** The response of each method. */
interface Responses {
  Status: Answer;
  Forecast: Answer & { workloads: WorkloadForecast[]; unchecked: string[] };
  Explain: Answer & { funnel: FunnelStage[] };
  Gpus: Answer & { models: GpuModel[]; node?: NodeDetail };
  PlanRepack: Answer & {
    summary: string;
    commands: string[];
    assignments: Assignment[];
    moves: { podRef: PodRef; from: string; to: string }[];
  };
  Pending: Answer & { groups: PendingGroup[]; queues: QueueUse[]; unlistedPods: string };
}
