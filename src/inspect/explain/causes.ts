import type { Pod } from "../../api/pod.ts";
import type { Service } from "../../api/service.ts";
import type { Subject } from "../snapshot.ts";
import type { DetailedSnapshot } from "./detailed-snapshot.ts";
import type { Reason } from "./service-notes.ts";

/** A definite or possible reason why a Service gets no traffic. */
export interface Cause extends Reason {
  /** A `suspicion` may be intentional. A `note` needs no action, or resolves itself. */
  readonly severity: "fault" | "suspicion" | "note";
  readonly cure: string;
}

/** The inputs for diagnosing one Service. */
export interface ServiceContext {
  readonly snapshot: DetailedSnapshot;
  readonly subject: Subject;
  readonly service: Service;
  /** The selected pods. Succeeded and failed pods are included only if there are no others. */
  readonly pods: readonly Pod[];
}

const MAX_LISTED_NAMES = 5;

/** Joins up to `MAX_LISTED_NAMES` distinct `names`, followed by the count of the rest. */
export function formatNames(names: Iterable<string>): string {
  const uniqueNames = [...new Set(names)];
  const omittedCount = uniqueNames.length - MAX_LISTED_NAMES;
  return (
    uniqueNames.slice(0, MAX_LISTED_NAMES).join(", ") + (omittedCount > 0 ? ` and ${omittedCount} more` : "")
  );
}

/** Whether each backend gets traffic, and its Node. Keyed by pod name, or by address if there is no pod. */
export type Backends = Map<string, { readonly isServing: boolean; readonly node: string | undefined }>;
