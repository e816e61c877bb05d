import type { Node } from "../api/node.ts";
import type { InformerContext } from "./context.ts";

/** How long the record of a deleted Node that was Ready stays in effect. */
const NODE_GRACE_MS = 10_000;

type GraceContext = Pick<InformerContext, "clock" | "signal">;

/** `isRegistration` is true if the Node object has just been created, even if the record in effect is unchanged. */
type NodeListener = (before: Node | undefined, after: Node | undefined, isRegistration: boolean) => void;

/**
 * The Node records in effect. They equal the cache, except that a deleted Node that was Ready keeps its
 * record for `NODE_GRACE_MS`, or until a new Node object of that name supersedes it.
 */
export class NodeGrace {
  readonly #context: GraceContext;
  readonly #getCachedNode: (name: string) => Node | undefined;
  readonly #deleted = new Map<string, { readonly node: Node; readonly cancelTimer: () => void }>();
  readonly #listeners: NodeListener[] = [];

  constructor(context: GraceContext, getCachedNode: (name: string) => Node | undefined) {
    this.#context = context;
    this.#getCachedNode = getCachedNode;
    context.signal.addEventListener("abort", () => {
      for (const { cancelTimer } of this.#deleted.values()) cancelTimer();
    });
  }

  /** Returns undefined while no Node object of this `name` exists, even during its grace period. */
  getNode(name: string): Node | undefined {
    const cached = this.#getCachedNode(name);
    return cached && (this.#deleted.get(name)?.node ?? cached);
  }

  isInGracePeriod(name: string): boolean {
    return this.#deleted.has(name);
  }

  subscribe(listener: NodeListener): void {
    this.#listeners.push(listener);
  }

  /**
   * Applies one change of the Node cache. In a relist, a deletion and a creation can appear as a change of
   * `uid`.
   */
  applyChange(before: Node | undefined, after: Node | undefined): void {
    const { name } = (after ?? before) as Node;
    const isReplaced = before?.uid !== after?.uid;
    const previous = this.#deleted.get(name)?.node ?? before;
    if (isReplaced && before?.ready && !this.#deleted.has(name)) this.#startGracePeriod(before);
    const deleted = this.#deleted.get(name);
    if (deleted && after && supersedesNode(after, deleted.node)) {
      deleted.cancelTimer();
      this.#deleted.delete(name);
    }
    this.#notifyListeners(previous, this.#deleted.get(name)?.node ?? after, isReplaced && !!after);
  }

  #startGracePeriod(node: Node): void {
    const { clock, signal } = this.#context;
    if (signal.aborted) return;
    const cancelTimer = clock.after(NODE_GRACE_MS, () => {
      this.#deleted.delete(node.name);
      this.#notifyListeners(node, this.#getCachedNode(node.name), false);
    });
    this.#deleted.set(node.name, { node, cancelTimer });
  }

  #notifyListeners(before: Node | undefined, after: Node | undefined, isRegistration: boolean): void {
    if (before === after && !isRegistration) return;
    for (const listener of this.#listeners) listener(before, after, isRegistration);
  }
}

/**
 * A Node can register before it is Ready and before it has its zone label. A different zone applies
 * immediately.
 */
function supersedesNode(registered: Node, deleted: Node): boolean {
  return registered.zone === deleted.zone ? registered.ready : registered.zone !== "";
}
