import fc from "fast-check";
import { expect, test } from "vitest";
import { matchesSelector, parseSelector } from "../../../src/api/selector.ts";
import { SelectorIndex } from "../../../src/informer/selector-index.ts";

const SELECTORS = [
  "a=1",
  "a=1,b=2",
  "b=2,a=1",
  "a in (1,2),!b",
  "a in (1,2),b in (1,2)",
  "constructor=1",
  "a=1,a=2",
];
const nameArbitrary = fc.constantFrom("w", "x", "y", "z");
const labelsArbitrary = fc.dictionary(fc.constantFrom("a", "b", "constructor"), fc.constantFrom("1", "2"));
const stepArbitrary = fc.record({
  namespace: fc.constantFrom("one", "two"),
  name: nameArbitrary,
  isPod: fc.boolean(),
  isRemoval: fc.nat(3).map((n) => n === 0),
  labels: labelsArbitrary,
  selector: fc.constantFrom(...SELECTORS).map(parseSelector),
});

test("the index returns the same matches as a full scan, and is empty after all objects are removed", () =>
  fc.assert(
    fc.property(fc.array(stepArbitrary, { maxLength: 60, size: "max" }), (steps) => {
      const index = new SelectorIndex();
      const [pods, services, internedLabels] = [new Map(), new Map(), new Map()];
      for (const { isPod, isRemoval, ...record } of steps) {
        const key = `${record.namespace}/${record.name}`;
        const labelsKey = record.namespace + JSON.stringify(record.labels);
        if (!internedLabels.has(labelsKey)) internedLabels.set(labelsKey, { ...record.labels });
        const after = isRemoval ? undefined : { ...record, labels: internedLabels.get(labelsKey) };
        const store = isPod ? pods : services;
        index[isPod ? "replacePod" : "replaceService"](store.get(key), after);
        if (after) store.set(key, after);
        else store.delete(key);
      }
      const isSelected = (service, pod) =>
        service.namespace === pod.namespace && matchesSelector(service.selector, pod.labels);
      for (const pod of pods.values()) {
        const keys = [...services].filter(([, service]) => isSelected(service, pod)).map(([key]) => key);
        expect(index.getServiceKeys(pod).toSorted()).toEqual(keys.sort());
      }
      for (const service of services.values()) {
        const names = [...pods.values()].filter((pod) => isSelected(service, pod)).map((pod) => pod.name);
        expect([...index.listPodNames(service.namespace, service.selector)].sort()).toEqual(names.sort());
      }
      for (const pod of pods.values()) index.replacePod(pod, undefined);
      for (const service of services.values()) index.replaceService(service, undefined);
      expect(index.size).toBe(0);
    }),
    { seed: 1, numRuns: 200 },
  ));
