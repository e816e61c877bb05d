import { getOrCreate } from "../../util/multi-map.ts";
import type { Snapshot } from "../snapshot.ts";
import type { Finding } from "./check-snapshot.ts";

/** The findings about one endpoint. */
interface FindingGroup {
  readonly findings: readonly Finding[];
  /** The serialized findings, pod and Service. A change restarts the wait for the controller. */
  readonly signature: string;
}

/** Groups `findings` by endpoint, so that a later check can determine which persist. */
export function groupFindings(snapshot: Snapshot, findings: readonly Finding[]): Map<string, FindingGroup> {
  const groups = new Map<string, Finding[]>();
  for (const finding of findings) {
    const { namespace, service, object, family, pod, address } = finding;
    const key = JSON.stringify([namespace, service, object.startsWith("endpoints/"), family, pod || address]);
    getOrCreate(groups, key, () => []).push(finding);
  }
  const signedGroups = new Map<string, FindingGroup>();
  for (const [key, group] of groups) {
    const { namespace, service, pod } = group[0] as Finding;
    const inputs = [group, snapshot.pods.get(namespace, pod), snapshot.getService(namespace, service)];
    signedGroups.set(key, { findings: group, signature: JSON.stringify(inputs) });
  }
  return signedGroups;
}
