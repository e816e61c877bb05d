import type { Kind } from "../../src/client/cluster.ts";
import {
  type EndpointCopy,
  type EndpointFacts,
  type EndpointId,
  getExpectedEndpointFacts,
  type PublishedObject,
} from "./endpoint-facts.ts";
import type { History, ObjectState } from "./history.ts";

/** The state of the controller instance that sent a write. */
export interface WriterState {
  readonly name: string;
  /** The resourceVersion that its watch of each kind had reached when it sent the write. */
  readonly observedVersions: Readonly<Record<PublishedObject["kind"] | "Service", number>>;
  /** True if the request had already failed for the writer when it reached the server. */
  readonly isAbandoned: boolean;
  /** The addresses in its earlier indeterminate writes to this object. */
  readonly indeterminateAddresses: readonly string[];
}

/** A predicate on one state each of the Service, the pod or Endpoints, and the pod's Node. */
type StatePredicate = (expected: EndpointFacts, states: readonly ObjectState[]) => boolean;

/** Tracks the published copies of one endpoint, and the source versions that they imply. */
export class EndpointTracker {
  /** Keyed by the id of the object that lists the copy. */
  readonly copies = new Map<string, EndpointCopy>();
  /** Each change to a copy. `by` is the slicekeeper instance, or "" for any other client. */
  readonly changes: { by: string; version: number; object: string }[] = [];
  readonly #endpointId: EndpointId;
  readonly #history: History;
  /** For each source object, the oldest resourceVersion from which the published state can derive. */
  readonly #minVersions = new Map<string, number>();

  constructor(endpointId: EndpointId, history: History) {
    this.#endpointId = endpointId;
    this.#history = history;
  }

  /**
   * Returns true if some source states, none older than its minimum version, satisfy `predicate`. If so,
   * raises the minimum versions to the oldest such states.
   */
  advanceToMatch(predicate: StatePredicate): boolean {
    let minVersions: Map<string, number> | undefined;
    for (const states of this.#getStateCombinations(this.#minVersions)) {
      const getVersion = (id: string): number => states.find((state) => state.id === id)?.version ?? 0;
      if (minVersions && [...minVersions].every(([id, minVersion]) => minVersion <= getVersion(id))) continue;
      if (!this.#satisfies(predicate, states)) continue;
      minVersions ??= new Map(states.map(({ id, version }) => [id, version]));
      for (const [id, minVersion] of minVersions) minVersions.set(id, Math.min(minVersion, getVersion(id)));
    }
    for (const [id, minVersion] of minVersions ?? [])
      this.#minVersions.set(id, Math.max(minVersion, this.#minVersions.get(id) ?? 0));
    return minVersions !== undefined;
  }

  /** Like `advanceToMatch`, but leaves the minimum versions unchanged. */
  hasMatch(predicate: StatePredicate): boolean {
    return this.#getStateCombinations(this.#minVersions).some((states) => this.#satisfies(predicate, states));
  }

  /** Returns true if any source states, however old, satisfy `predicate`. */
  hasHistoricalMatch(predicate: StatePredicate): boolean {
    return this.#getStateCombinations(new Map()).some((states) => this.#satisfies(predicate, states));
  }

  /** Returns true if the pod or Endpoints, however long ago, changed from a published state to one that satisfies `predicate`. */
  hasHistoricalWithdrawal(predicate: StatePredicate): boolean {
    const combinations = this.#getStateCombinations(new Map());
    const published = combinations.filter((states) =>
      this.#satisfies((expected) => expected.states.length > 0, states),
    );
    return combinations.some(
      (states) =>
        published.some(([service, source]) => service === states[0] && source.version < states[1].version) &&
        this.#satisfies(predicate, states),
    );
  }

  /**
   * Clears the minimum versions after a regression, so that later writes are checked from the regressed
   * state.
   */
  resetMinVersions(): void {
    this.#minVersions.clear();
  }

  /** Clears the minimum versions of the Nodes that are deleted. Those of the Service and the pod stay. */
  resetDeletedNodeVersions(): void {
    for (const id of this.#minVersions.keys()) {
      const [kind, name = ""] = id.split(" ");
      if (kind === "Node" && !this.#history.getLatestObject(kind, name)) this.#minVersions.delete(id);
    }
  }

  #satisfies(predicate: StatePredicate, states: readonly ObjectState[]): boolean {
    return predicate(
      getExpectedEndpointFacts(
        this.#endpointId,
        states.map(({ object }) => object),
      ),
      states,
    );
  }

  #getStateCombinations(minVersions: ReadonlyMap<string, number>): ObjectState[][] {
    const { controllerKind, service, name } = this.#endpointId;
    const getStates = <K extends Kind>(kind: K, key: string) =>
      this.#history.getStatesSince(kind, key, minVersions.get(`${kind} ${key}`) ?? 0);
    // A Node's minimum version is kept per pod uid: nothing is published for a recreated pod, so a lagging
    // Node watch is no regression for it.
    const getNodeStates = (pod: ObjectState<"Pod">, node: string): ObjectState[] => {
      const id = `Node ${node} of ${pod.object?.metadata.uid}`;
      return this.#history
        .getStatesSince("Node", node, minVersions.get(id) ?? 0)
        .map((state) => ({ ...state, id }));
    };
    const sources: ObjectState[][] =
      controllerKind === "mirrored"
        ? getStates("Endpoints", service).map((endpoints) => [endpoints])
        : getStates("Pod", `${service.split("/")[0]}/${name}`).flatMap((pod) => {
            const node = controllerKind !== "endpoints" && pod.object?.spec?.nodeName;
            return node ? getNodeStates(pod, node).map((state) => [pod, state]) : [[pod]];
          });
    return getStates("Service", service).flatMap((state) =>
      sources.map((sourceStates) => [state, ...sourceStates]),
    );
  }
}
