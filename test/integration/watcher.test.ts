import { expect, test } from "vitest";
import { pod, podIP, rollingUpdate, VirtualClock, Watcher } from "../../src/testing/index.ts";

const withVersion = (version, object) => ({
  ...object,
  metadata: { ...object.metadata, resourceVersion: `${version}` },
});
const buildPod = (index, state = "ready") => pod(`web-${index}`, { ip: podIP(index), state });
const buildSlice = (name, indexes, serving = true) => ({
  kind: "EndpointSlice",
  metadata: { namespace: "default", name, labels: { "kubernetes.io/service-name": "web" } },
  endpoints: indexes.map((index) => ({
    addresses: [podIP(index)],
    conditions: { serving },
    targetRef: { kind: "Pod", name: `web-${index}` },
  })),
});

function createWatcher(now) {
  const watcher = new Watcher(now);
  watcher.observe("ADDED", withVersion(1, buildPod(0)));
  watcher.observe("ADDED", withVersion(2, buildSlice("a", [0])));
  watcher.reset();
  return watcher;
}

test("a move is a duplicate if it adds first, and a gap if it removes first", () => {
  const steps = [buildSlice("b", [0]), buildSlice("a", [])];
  const counts = [steps, steps.toReversed()].map((order) => {
    const watcher = createWatcher();
    for (const step of order) watcher.observe("MODIFIED", withVersion(3, step));
    return [watcher.duplicates.length, watcher.gaps.length, watcher.writes];
  });
  expect(counts).toEqual([
    [1, 0, 2],
    [0, 1, 2],
  ]);
});

test.each([
  [3, 0],
  [5, 1],
])(
  "resourceVersion order, not arrival order, determines whether a pod deletion explains a removal (%i)",
  (version, gapCount) => {
    const watcher = createWatcher();
    watcher.observe("DELETED", withVersion(4, buildSlice("a", [0])));
    watcher.observe("DELETED", withVersion(version, buildPod(0)));
    expect(watcher.gaps).toHaveLength(gapCount);
  },
);

test("latency is measured until a change, or a later one, is published", () => {
  let now = 0;
  const watcher = createWatcher(() => now);
  watcher.observe("MODIFIED", buildPod(0, "unready"));
  now = 10;
  watcher.observe("MODIFIED", buildSlice("a", [0], false));
  watcher.observe("MODIFIED", buildPod(0, "stopped"));
  now = 15;
  watcher.observe("DELETED", buildPod(0));
  expect(watcher.pending).toBe(2);
  now = 40;
  watcher.observe("MODIFIED", buildSlice("a", []));
  expect(watcher).toMatchObject({ latencies: [10], waits: [30, 25], pending: 0, gaps: [] });
  expect([watcher.latency(0.5), watcher.latency(0.99)]).toEqual([10, 10]);
});

test("a rolling update follows its rate, and makes each new pod ready before terminating the old one", async () => {
  const clock = new VirtualClock();
  const startedAt = clock.now();
  const steps = [];
  const change = (index, generation, state) =>
    index === 2 && steps.push(`${clock.now() - startedAt} ${generation} ${state}`);
  await clock.until(rollingUpdate({ replacements: 3, perSecond: 10, stepMs: 50, clock, change }));
  expect(steps).toEqual([
    "200 new unready",
    "250 new ready",
    "300 old terminating",
    "350 old stopped",
    "400 old gone",
  ]);
});
