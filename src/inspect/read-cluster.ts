import { type Cluster, RESOURCES } from "../client/cluster.ts";
import { hasCode } from "../client/errors.ts";
import { listAll } from "../informer/list.ts";
import { getErrorMessage } from "../util/logger.ts";
import { type InspectedKind, KINDS, Snapshot } from "./snapshot.ts";

/** Lists the objects of `namespaces`, where "" means all. Tolerates a 403 only for Nodes. */
export async function readCluster(
  cluster: Cluster,
  namespaces: readonly string[],
  snapshot = new Snapshot(),
): Promise<Snapshot> {
  const abortController = new AbortController();
  const listKind = async (kind: InspectedKind): Promise<void> => {
    try {
      for (const namespace of kind === "Node" ? [""] : namespaces)
        await listAll(
          cluster,
          kind,
          { namespace },
          (bytes) => snapshot.add(kind, bytes),
          abortController.signal,
        );
    } catch (error) {
      if (kind !== "Node" || !hasCode(error, 403))
        throw new Error(`cannot list ${RESOURCES[kind].plural}: ${getErrorMessage(error)}`, { cause: error });
      snapshot.unavailableKinds.set(kind, "listing nodes is forbidden");
    }
  };
  await Promise.all(KINDS.map(listKind)).finally(() => abortController.abort());
  return snapshot;
}
