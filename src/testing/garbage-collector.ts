import type { Plain } from "../api/protobuf/plain.ts";
import type { MemoryCluster } from "./memory-cluster.ts";
import { getObjectRef } from "./server/registry.ts";

/**
 * Simulates the garbage collector: deletes a slice `delayMs` after its owning Service or Endpoints is
 * deleted. Returns a function that stops it.
 */
export function collectGarbage(cluster: MemoryCluster, delayMs = 0): () => void {
  const dirtyNamespaces = new Set<string>();
  let cancelSweep: (() => void) | undefined;

  function isOrphan({ metadata: { namespace = "", ownerReferences } }: Plain<"EndpointSlice">): boolean {
    const isOwnerDeleted = ({ kind, name, uid }: { kind: string; name: string; uid: string }): boolean =>
      (kind === "Service" || kind === "Endpoints") &&
      cluster.find(kind, { namespace, name })?.metadata.uid !== uid;
    return ownerReferences?.every(isOwnerDeleted) ?? false;
  }

  function deleteOrphans(): void {
    const slices = [...dirtyNamespaces].flatMap((namespace) =>
      cluster.objects("EndpointSlice", { namespace }),
    );
    dirtyNamespaces.clear();
    cancelSweep = undefined;
    for (const slice of slices.filter(isOrphan)) {
      cluster.remove("EndpointSlice", getObjectRef(slice), { manager: "garbage-collector" });
    }
  }

  function scheduleSweep(object: Plain): void {
    dirtyNamespaces.add(getObjectRef(object).namespace);
    cancelSweep ??= cluster.clock.after(delayMs, deleteOrphans);
  }

  // The empty namespace selects all namespaces.
  dirtyNamespaces.add("");
  cancelSweep = cluster.clock.after(delayMs, deleteOrphans);
  const subscriptions = [
    cluster.subscribe("Service", (type, service) => type === "DELETED" && scheduleSweep(service)),
    cluster.subscribe("Endpoints", (type, endpoints) => type === "DELETED" && scheduleSweep(endpoints)),
    cluster.subscribe(
      "EndpointSlice",
      (type, slice) => type !== "DELETED" && isOrphan(slice) && scheduleSweep(slice),
    ),
  ];
  return () => {
    for (const unsubscribe of subscriptions) unsubscribe();
    cancelSweep?.();
  };
}
