import type { Pod } from "../api/pod.ts";
import { matchesSelector, type Selector } from "../api/selector.ts";
import type { Service } from "../api/service.ts";
import { getOrCreate } from "../util/multi-map.ts";

interface SelectorHistory {
  readonly namespace: string;
  readonly selectorsByText: Map<string, Selector>;
}

/** The replaced selectors of Services whose change is still queued, so that their pods may still be published. */
export class FormerSelectors {
  readonly #historyByKey = new Map<string, SelectorHistory>();
  readonly #isQueued: (key: string) => boolean;

  /** `isQueued` tells whether any controller has work for a Service key. */
  constructor(isQueued: (key: string) => boolean) {
    this.#isQueued = isQueued;
  }

  /** Records a change of the Service `key`. Must be called before that change is enqueued. */
  recordChange(key: string, before: Service | undefined, after: Service | undefined): void {
    if (!after || !this.#isQueued(key)) this.#historyByKey.delete(key);
    if (!after || !before?.selector || before.selector.text === after.selector?.text) return;
    const { namespace, selector } = before;
    const history = getOrCreate(this.#historyByKey, key, () => ({ namespace, selectorsByText: new Map() }));
    history.selectorsByText.set(selector.text, selector);
  }

  /** Yields the keys of the Services that formerly selected `pod`, and discards those without queued work. */
  *getServiceKeys(pod: Pod): Generator<string> {
    for (const [key, { namespace, selectorsByText }] of this.#historyByKey) {
      if (!this.#isQueued(key)) this.#historyByKey.delete(key);
      else if (
        namespace === pod.namespace &&
        [...selectorsByText.values()].some((selector) => matchesSelector(selector, pod.labels))
      )
        yield key;
    }
  }
}
