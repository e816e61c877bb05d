import type { Cluster } from "../client/cluster.ts";
import type { Clock } from "../util/clock.ts";
import type { Logger } from "../util/logger.ts";

export interface InformerContext {
  readonly cluster: Cluster;
  readonly clock: Clock;
  readonly logger: Logger;
  /** Stops every informer. */
  readonly signal: AbortSignal;
}
