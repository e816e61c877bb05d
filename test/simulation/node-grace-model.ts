import type { MemoryCluster, Plain, VirtualClock } from "../../src/testing/index.ts";
import { type ClusterObjects, getClusterObjects } from "../support/oracle/facts.ts";
import { getZone } from "../support/oracle/reference-hints.ts";

type Node = Plain<"Node">;

const GRACE_MS = 10_000;
/** The time allowed for the writes that follow the end of a grace period. */
const WRITE_MS = 1000;

const isReady = ({ status }: Node) =>
  status?.conditions?.some((condition) => condition.type === "Ready" && condition.status === "True");

/** The reference model of the grace period of deleted Nodes, for a controller whose Node watch does not lag. */
export class NodeGraceModel {
  readonly #cluster: MemoryCluster;
  readonly #clock: VirtualClock;
  #deletions: { node: Node; endsAt: number }[] = [];

  /**
   * A Node that is deleted before `hasListedNodes` returns true has no grace period, as after a restart: the
   * controller never observes it.
   */
  constructor(cluster: MemoryCluster, clock: VirtualClock, hasListedNodes: () => boolean) {
    this.#cluster = cluster;
    this.#clock = clock;
    cluster.subscribe("Node", (type, node) => {
      if (!hasListedNodes()) return;
      const activeDeletion = this.#deletions.find(
        (deletion) => deletion.node.metadata.name === node.metadata.name && deletion.endsAt > clock.now(),
      );
      if (type === "DELETED") {
        if (!activeDeletion && isReady(node)) this.#deletions.push({ node, endsAt: clock.now() + GRACE_MS });
      } else if (
        activeDeletion &&
        (getZone(node) === getZone(activeDeletion.node) ? isReady(node) : getZone(node))
      ) {
        this.#deletions = this.#deletions.filter((deletion) => deletion !== activeDeletion);
      }
    });
  }

  /**
   * Returns the mismatches that `check` finds both with and without the grace periods that have just ended.
   */
  findPersistentMismatches(check: (objects: ClusterObjects) => string[]): string[] {
    const now = this.#clock.now();
    const mismatches = check(this.#getObjects(now));
    const earlierMismatches = mismatches.length > 0 ? check(this.#getObjects(now - WRITE_MS)) : [];
    return mismatches.filter((mismatch) => earlierMismatches.includes(mismatch));
  }

  #getObjects(time: number): ClusterObjects {
    const objects = getClusterObjects(this.#cluster);
    const deleted = this.#deletions.filter(({ endsAt }) => endsAt > time).map(({ node }) => node);
    const nodes = new Map([...objects.nodes, ...deleted].map((node) => [node.metadata.name, node]));
    return { ...objects, nodes: [...nodes.values()], registeredNodes: objects.nodes };
  }
}
