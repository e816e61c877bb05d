export type { Backend, FullBackend } from "./api/backend.ts";
export type { PlainInput } from "./api/protobuf/plain.ts";
export type { KubeConfigLike } from "./client/auth/kubeconfig-like.ts";
export type {
  Cluster,
  Kind,
  PageEnd,
  PageRequest,
  Preconditions,
  Ref,
  Right,
  Scope,
  WatchEventType,
  WatchRequest,
} from "./client/cluster.ts";
export { ApiError, type Cause } from "./client/errors.ts";
export type { EndpointsChange } from "./consumer/backend-set.ts";
export type { WatchOptions } from "./consumer/clients.ts";
export { type EndpointsWatch, type WatchEvents, watchEndpoints } from "./consumer/watch-endpoints.ts";
export type { BackendChanges } from "./controller/options/backends.ts";
export type { Duration, Options } from "./controller/options/options.ts";
export type { ErrorEvent, SyncEvent, WriteEvent } from "./controller/reporter.ts";
export { type Controller, type ControllerEvents, createController } from "./create-controller.ts";
export { type CheckOptions, check } from "./inspect/check/check.ts";
export type { Finding, Report } from "./inspect/check/check-snapshot.ts";
export type { Problem } from "./inspect/check/compare.ts";
export type { Deletion } from "./inspect/check/deletions.ts";
export type { Latency, Summary, Writes } from "./inspect/dry-run/summary.ts";
export type { Cause as TrafficCause } from "./inspect/explain/causes.ts";
export type { Diagnosis, Verdict } from "./inspect/explain/diagnose.ts";
export { explain, explainAll, explainPod } from "./inspect/explain/explain.ts";
export type { PodExplanation, Route } from "./inspect/explain/explain-pod.ts";
export type { Explanation, Row } from "./inspect/explain/explain-service.ts";
export type { NearMiss } from "./inspect/explain/near-misses.ts";
export type { Overview, Trouble } from "./inspect/explain/overview.ts";
export type { HintStatus, Reason } from "./inspect/explain/service-notes.ts";
export type { ChoiceOptions, InspectOptions } from "./inspect/input-source.ts";
export { type PlanInput, type PlannedWrite, plan } from "./inspect/plan.ts";
export type { ControllerName, PublisherName } from "./reconcile/reconciler.ts";
export type { Clock } from "./util/clock.ts";
export type { Logger } from "./util/logger.ts";
