export type { Plain } from "../api/protobuf/plain.ts";
export { endpoints, node, nodes, type PodState, pod, podIP, service } from "./builders.ts";
export { type Fault, FaultyCluster, type Request } from "./faulty-cluster.ts";
export { collectGarbage } from "./garbage-collector.ts";
export { MemoryCluster, type MemoryClusterOptions } from "./memory-cluster.ts";
export { rollingUpdate } from "./rolling-update.ts";
export { VirtualClock } from "./virtual-clock.ts";
export { Watcher } from "./watcher.ts";
