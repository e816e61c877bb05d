import { getOwnValue } from "../../api/labels.ts";
import type { Pod } from "../../api/pod.ts";
import type { StringMap } from "../../api/protobuf/messages.ts";
import { matchesRequirement, matchesSelector, type Requirement, type Selector } from "../../api/selector.ts";
import type { Service } from "../../api/service.ts";
import { getOrCreate } from "../../util/multi-map.ts";
import { sum } from "../../util/numbers.ts";
import { compareText } from "../../util/text.ts";
import type { Snapshot } from "../snapshot.ts";
import { getSimilarity, TYPO_THRESHOLD } from "./similarity.ts";

export interface NearMiss {
  /** `NAMESPACE/NAME` if it is in another namespace. */
  readonly pod: string;
  /** The selector requirements that the pod fails, or the required namespace. */
  readonly needs: string;
  /** The pod's closest labels, or empty. */
  readonly has: string;
}

export interface ScoredMiss extends Omit<NearMiss, "pod"> {
  /** From 0 to 1. */
  readonly score: number;
}

/** Finds pods that nearly match a selector. Pods with identical labels are scored once. */
export class NearMissFinder {
  readonly #snapshot: Snapshot;
  #groups: Map<string, Map<StringMap, Pod[]>> | undefined;

  constructor(snapshot: Snapshot) {
    this.#snapshot = snapshot;
  }

  /**
   * Returns near misses by descending score. Searches other namespaces only if `hasSelectedPods` is false.
   */
  find({ namespace, selector }: Service, hasSelectedPods: boolean): NearMiss[] {
    const misses: (NearMiss & ScoredMiss)[] = [];
    for (const [podNamespace, groups] of selector ? this.#getPodGroups() : []) {
      if (podNamespace !== namespace && hasSelectedPods) continue;
      for (const [labels, pods] of groups) {
        const miss =
          podNamespace === namespace
            ? scoreNearMiss(selector as Selector, labels)
            : matchesSelector(selector as Selector, labels) && {
                ...OTHER_NAMESPACE,
                needs: `namespace ${namespace}`,
                has: `namespace ${podNamespace}`,
              };
        if (!miss) continue;
        for (const { name } of pods)
          misses.push({ ...miss, pod: podNamespace === namespace ? name : `${podNamespace}/${name}` });
      }
    }
    return misses
      .sort((a, b) => b.score - a.score || compareText(a.pod, b.pod))
      .map(({ pod, needs, has }) => ({ pod, needs, has }));
  }

  #getPodGroups(): ReadonlyMap<string, ReadonlyMap<StringMap, readonly Pod[]>> {
    if (this.#groups) return this.#groups;
    this.#groups = new Map();
    for (const pod of this.#snapshot.pods.values()) {
      const groups = getOrCreate(this.#groups, pod.namespace, () => new Map());
      if (!pod.finished) getOrCreate(groups, pod.labels, () => []).push(pod);
    }
    return this.#groups;
  }
}

/** A match in another namespace ranks above half-matching labels, and below a typo in the same namespace. */
const OTHER_NAMESPACE = { score: 0.65 };

/**
 * Returns a near miss if every failed requirement looks like a typo, or if at least half of the requirements
 * are met. A typo counts as half met.
 */
export function scoreNearMiss({ requirements }: Selector, labels: StringMap): ScoredMiss | undefined {
  const failedRequirements = requirements.filter((requirement) => !matchesRequirement(requirement, labels));
  if (failedRequirements.length === 0) return undefined;
  const closestLabels = failedRequirements.map((requirement) => findClosestLabel(requirement, labels));
  const metCount = requirements.length - failedRequirements.length;
  const typos = closestLabels.filter(({ score }) => score >= TYPO_THRESHOLD);
  if (typos.length < failedRequirements.length && metCount + typos.length / 2 < requirements.length / 2)
    return undefined;
  return {
    needs: failedRequirements.map(formatRequirement).join(),
    has: closestLabels.flatMap(({ label }) => label || []).join(),
    score: (metCount + sum(typos.map(({ score }) => score))) / requirements.length,
  };
}

/**
 * Returns the best candidate for a typo: a similar value under `key`, or a required value under another key.
 */
function findClosestLabel(
  { key, operator, values }: Requirement,
  labels: StringMap,
): { label: string; score: number } {
  const actualValue = getOwnValue(labels, key);
  const getBestSimilarity = (value: string): number =>
    Math.max(0, ...values.map((requiredValue) => getSimilarity(requiredValue, value)));
  let best = {
    label: actualValue === undefined ? "" : `${key}=${actualValue}`,
    score: operator === "in" && actualValue ? getBestSimilarity(actualValue) : 0,
  };
  for (const [otherKey, value] of operator === "in" ? Object.entries(labels) : []) {
    const score = values.includes(value) ? Math.max(TYPO_THRESHOLD + 0.1, getSimilarity(key, otherKey)) : 0;
    if (score > best.score) best = { label: `${otherKey}=${value}`, score };
  }
  return best;
}

function formatRequirement({ key, operator, values }: Requirement): string {
  if (operator === "exists") return key;
  if (operator === "absent") return `!${key}`;
  if (values.length > 1) return `${key} ${operator} (${values.join()})`;
  return `${key}${operator === "in" ? "=" : operator === "notin" ? "!=" : operator}${values.join()}`;
}
