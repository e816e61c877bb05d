import { expect, test } from "vitest";
import { EventRecorder } from "../../src/telemetry/event-recorder.ts";
import { FaultyCluster } from "../../src/testing/index.ts";
import { silentLogger } from "../../src/util/logger.ts";
import { createMemoryEnv, ref } from "../support/env/memory-env.ts";

function recordWithFailures(failureCount) {
  const { cluster, clock } = createMemoryEnv();
  const faultyCluster = new FaultyCluster(cluster);
  const requests = [];
  faultyCluster.fault = ({ verb }) => (requests.push(verb) <= failureCount ? { refuse: 503 } : undefined);
  new EventRecorder(faultyCluster, clock, silentLogger).record({
    involvedObject: { kind: "Service", ...ref("web"), uid: "1" },
    component: "slicekeeper",
    type: "Warning",
    reason: "WriteRefused",
    message: "denied",
  });
  return { cluster, clock, requests };
}

test("a failed Event create is retried after a minute", async () => {
  const { cluster, clock, requests } = recordWithFailures(1);
  await clock.advance(61_000);
  expect(cluster.objects("Event")).toMatchObject([{ reason: "WriteRefused", count: 1 }]);
  expect(requests).toEqual(["create", "create"]);
});

test("retries of an Event are bounded", async () => {
  const { clock, requests } = recordWithFailures(Infinity);
  await clock.advance(5 * 3_600_000);
  expect([requests.length, clock.timers]).toEqual([6, 0]);
});
