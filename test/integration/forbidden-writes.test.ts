import { expect, test } from "vitest";
import { ApiError, isContentRejected } from "../../src/client/errors.ts";
import { ApiErrorTracker } from "../../src/reconcile/api-error-tracker.ts";
import { podIP, service, VirtualClock } from "../../src/testing/index.ts";
import { createMemoryEnv } from "../support/env/memory-env.ts";
import { containsAnyAddress } from "../support/faults/admission.ts";

const PREFIX = 'endpointslices.discovery.k8s.io "web-1" is forbidden:';
const RBAC = 'User "system:serviceaccount:a:b" cannot update resource "endpointslices" in API group "x"';
const ADMISSION_MESSAGES = Object.entries({
  "an in-tree plugin": `${PREFIX} endpoint address 10.0.0.5 is not allowed`,
  "a mutating policy": `policy 'p' with binding 'b' denied request: no such key`,
  "a mutating policy without a binding": 'policy "p" denied request: no such key',
  "a plugin that quotes the authorizer": `${PREFIX} cannot set an ownerRef on a resource you can't delete: ${RBAC}`,
});

test.for(ADMISSION_MESSAGES)("a 403 from %s omits one address and keeps the Lease", async ([, message]) => {
  const { cluster, clock, start, putPod, putPods, getPublishedEndpoints } = createMemoryEnv();
  cluster.apply(service("web"));
  putPods(3);
  const { controller } = await start({ leaderElection: true });
  await start({ leaderElection: true });
  cluster.admit((review) => {
    if (containsAnyAddress(podIP(4))(review)) throw new ApiError(403, "Forbidden", message);
  });
  const leaseHolders = new Set();
  cluster.subscribe("Lease", (_type, lease) => leaseHolders.add(lease.spec.holderIdentity));
  for (const index of [3, 4, 5]) putPod(index);
  await clock.advance(120_000);
  expect([controller.leader, leaseHolders.size]).toEqual([true, 1]);
  expect(getPublishedEndpoints().flatMap(({ addresses }) => addresses)).toEqual(
    [0, 1, 2, 3, 5].map((i) => podIP(i)),
  );
  const reasons = cluster.objects("Event").map(({ reason }) => reason);
  expect(reasons.filter((reason) => reason !== "LeaderElection")).toEqual(["WriteRefused"]);
});

test.for(ADMISSION_MESSAGES)("a 403 from %s for every update keeps the Lease", async ([, message]) => {
  const { cluster, clock, start, putPod } = createMemoryEnv();
  cluster.apply(service("web"));
  putPod(0);
  await start({ leaderElection: true });
  await start({ leaderElection: true });
  cluster.admit((review) => {
    if (containsAnyAddress(podIP(0))(review)) throw new ApiError(403, "Forbidden", message);
  });
  const leaseHolders = new Set();
  cluster.subscribe("Lease", (_type, lease) => leaseHolders.add(lease.spec.holderIdentity));
  cluster.apply(service("web", { labels: { tier: "a" } }));
  await clock.advance(120_000);
  expect(leaseHolders.size).toBe(1);
  expect(cluster.objects("Event").filter(({ reason }) => reason === "WriteRefused")).toHaveLength(1);
});

test.for([
  [401, "Unauthorized", "Unauthorized", true, false],
  [403, "Forbidden", `${PREFIX} ${RBAC}`, true, false],
  [403, "Forbidden", `endpoints is forbidden: ${RBAC}: no such role`, true, false],
  [403, "", "HTTP 403 blocked by a proxy", true, true],
  [403, "", `admission webhook "w" denied the request: ${PREFIX} ${RBAC}`, false, true],
  [403, "Forbidden", `${PREFIX} not yet ready to handle request`, false, false],
  [403, "Forbidden", `${PREFIX} insufficient quota to consume: count/endpoints`, false, false],
  ...ADMISSION_MESSAGES.map(([, message]) => [403, "Forbidden", message, false, true]),
])("classifies %i %s: %s", ([code, reason, message, isAccessDenied, expectedRejection]) => {
  const error = new ApiError(code, reason, message);
  const tracker = new ApiErrorTracker(new VirtualClock(1));
  tracker.recordError("default/web", { kind: "EndpointSlice", verb: "update" }, error);
  expect([tracker.accessDenial !== undefined, isContentRejected(error)]).toEqual([
    isAccessDenied,
    expectedRejection,
  ]);
});
