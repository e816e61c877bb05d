import { afterAll, expect } from "vitest";
import { pod } from "../../src/testing/builders.ts";
import { createTest } from "../support/env/real-test.ts";
import { startEtcdProxy } from "../support/faults/etcd-proxy.ts";
import {
  addForeignEndpoint,
  annotateSlice,
  getReadyPodNames,
  isExpiredPodWatch,
  isPodListPage,
  OVERSIZED_SELECTOR,
  storePods,
} from "../support/fixtures/withdrawals.ts";
import { createGate, waitUntil } from "../support/wait.ts";

// These tests assert the order and number of requests. `npm run bench:withdrawals` measures the latency.

const etcdProxy = await startEtcdProxy();
afterAll(etcdProxy.stop);
const test = createTest({ flags: etcdProxy.routeTo });

const SLICES = "endpointslices";
const formatRequest = ({ verb, status }) => `${verb} ${status}`;

/** Polls the slice with GET, which bypasses the server's watch cache. */
const waitForReadyPods = (env, sliceRef, expectedNames) =>
  waitUntil(async () => {
    const slice = await env.admin.get("EndpointSlice", sliceRef);
    expect(getReadyPodNames([slice]).sort()).toEqual(expectedNames);
  }, 15_000);

/** Returns a function that lists the requests for slices since this call, without watches. */
function recordSliceRequests(env) {
  const since = performance.now();
  return () =>
    env.proxy.requests(({ resource, verb, at }) => resource === SLICES && verb !== "watch" && at > since);
}

test.for([
  ["annotated", annotateSlice],
  ["edited", addForeignEndpoint],
])(
  "while the server's watch cache lags, a withdrawal from an %s slice takes an update, a GET and an update",
  async ([, changeSlice], { env, onTestFinished }) => {
    await env.startWithService(3);
    const [{ metadata }] = env.getSlices();
    onTestFinished(etcdProxy.stallWatches());
    await changeSlice(env.admin, metadata);

    const listRequests = recordSliceRequests(env);
    // The server holds a consistent LIST for 3 s while its watch cache lags. No update may wait for one.
    const finishedListCounts = [];
    env.proxy.inject(({ verb, resource }) => {
      if (verb === "update" && resource === SLICES)
        finishedListCounts.push(
          listRequests().filter(({ verb, status }) => verb === "list" && status).length,
        );
      return false;
    }, {});
    await env.setReady("web-0", false);
    await waitForReadyPods(env, metadata, ["web-1", "web-2"]);

    await waitUntil(() => listRequests().some(({ verb, status }) => verb === "update" && status === 200));
    const requests = listRequests().filter(({ verb }) => verb !== "list");
    expect(requests.slice(0, 3).map(formatRequest)).toEqual(["update 409", "get 200", "update 200"]);
    expect(finishedListCounts.slice(0, 2)).toEqual([0, 0]);

    await env.setReady("web-1", false);
    await waitForReadyPods(env, metadata, ["web-2"]);
    expect(env.getSlices()[0].metadata.resourceVersion, "the watch cache lags").toBe(
      metadata.resourceVersion,
    );
  },
);

test("with a role that lacks the get verb, a conflicting withdrawal falls back to LIST", async ({
  plane,
  env,
}) => {
  const { admin, namespace, proxy } = env;
  const [apiGroup, metadata] = ["rbac.authorization.k8s.io", { name: namespace }];
  const apiVersion = `${apiGroup}/v1`;
  const verbs = ["list", "watch", "create", "update", "delete"];
  await admin.create({ kind: "ServiceAccount", metadata: env.ref("controller") });
  await admin.create({
    apiVersion,
    kind: "ClusterRole",
    metadata,
    rules: [{ apiGroups: ["", "discovery.k8s.io"], resources: ["*"], verbs }],
  });
  await admin.create({
    apiVersion,
    kind: "ClusterRoleBinding",
    metadata,
    roleRef: { apiGroup, kind: "ClusterRole", name: namespace },
    subjects: [{ kind: "ServiceAccount", ...env.ref("controller") }],
  });
  const token = await plane.createServiceAccountToken(namespace, "controller");
  const kubeconfig = plane.writeKubeconfig({ server: proxy.url, token });
  const program = await env.startWithService(3, {}, { kubeconfig });
  const sliceRef = env.getSlices()[0].metadata;
  proxy.stallWatches(SLICES);

  const listRequests = recordSliceRequests(env);
  for (const [podName, ...remainingNames] of [
    ["web-0", "web-1", "web-2"],
    ["web-1", "web-2"],
  ]) {
    await annotateSlice(admin, sliceRef);
    await env.setReady(podName, false);
    await waitForReadyPods(env, sliceRef, remainingNames);
  }

  const results = listRequests().map(formatRequest);
  const firstWithdrawal = results.slice(0, results.indexOf("update 200") + 1);
  expect([...new Set(firstWithdrawal)]).toEqual(["update 409", "get 403", "list 200", "update 200"]);
  expect(results.filter((result) => result === "update 409")).toHaveLength(2);
  expect(program.getLogs().filter(({ level }) => level === "error")).toEqual([]);
  expect(await env.listEventReasons()).toEqual([]);
});

test.for([
  ["app in (odd,,)", { selector: null, annotations: { "slicekeeper/selector": "app in (odd,,)" } }],
  ["over 64 kB", { selector: OVERSIZED_SELECTOR }],
])("a selector that is %s does not fail the read of another Service", async ([, serviceOptions], { env }) => {
  const { admin, namespace, proxy } = env;
  await Promise.all([env.addService(), env.addService(serviceOptions, "odd"), env.addPods(3)]);
  await env.start();
  const getSlice = async (serviceName) => {
    const labelSelector = `kubernetes.io/service-name=${serviceName}`;
    return (await admin.list("EndpointSlice", { namespace, labelSelector }))[0] ?? false;
  };
  const [web, odd] = [await waitUntil(() => getSlice("web")), await waitUntil(() => getSlice("odd"))];
  await waitForReadyPods(env, web.metadata, ["web-0", "web-1", "web-2"]);

  // The stall delivers both edits together. Restoring the endpoints of `web` requires a read of its pods.
  const resumeWatches = proxy.stallWatches(SLICES);
  await addForeignEndpoint(admin, odd.metadata);
  await admin.patch("EndpointSlice", web.metadata, { endpoints: [] });
  const since = performance.now();
  resumeWatches();
  await waitForReadyPods(env, web.metadata, ["web-0", "web-1", "web-2"]);
  const podReads = proxy.requests(
    ({ resource, query, at }) =>
      resource === "pods" && query.get("labelSelector") === "app=web" && at > since,
  );
  expect(podReads.length).toBeLessThanOrEqual(1);

  await env.setReady("web-0", false);
  await waitForReadyPods(env, web.metadata, ["web-1", "web-2"]);
  await waitUntil(async () => expect((await getSlice("odd")).endpoints ?? []).toEqual([]), 15_000);
});

test("after a server restart, a list that outlasts the watch history blocks no withdrawal and is not repeated", async ({
  plane,
  env,
}) => {
  const { namespace, proxy } = env;
  // These sort before the pods of `web`, which are therefore on the second page.
  const buildUnselectedPod = (index) => pod(`unselected-${index}`, { namespace, state: "pending" });
  await storePods(
    plane.etcdUrl,
    Array.from({ length: 500 }, (_, index) => buildUnselectedPod(index)),
  );
  await Promise.all([env.addService(), env.addPods(3)]);
  await env.start();
  const sliceRef = (await waitUntil(() => env.getSlices()[0] ?? false)).metadata;
  await waitForReadyPods(env, sliceRef, ["web-0", "web-1", "web-2"]);

  const isLaterPage = (request) => isPodListPage(request) && Boolean(request.query.get("continue"));
  const laterPages = createGate();
  proxy.inject(isLaterPage, { holdUntil: laterPages.opened });
  await plane.killApiServer();
  const restartedAt = performance.now();
  // The new server's watch history starts after this change, so the old watch cannot be resumed.
  await storePods(plane.etcdUrl, [buildUnselectedPod(500)]);
  await plane.startApiServer();
  await waitUntil(() => proxy.requests(isLaterPage).some(({ at }) => at > restartedAt));

  const withdrawnPod = await env.setReady("web-0", false);
  await waitForReadyPods(env, sliceRef, ["web-1", "web-2"]);

  // The server keeps at least 75 s of history, so the proxy expires the list's resourceVersion instead.
  const oldestVersion = Number(withdrawnPod.metadata.resourceVersion);
  proxy.inject((request) => isExpiredPodWatch(request, oldestVersion), { status: 410 });
  const readyNamesByVersion = [];
  const watch = await env.admin.watch("EndpointSlice", { namespace }, (_, slice) =>
    readyNamesByVersion.push(getReadyPodNames([slice])),
  );
  const resumedAt = performance.now();
  laterPages.open();
  await waitUntil(() => proxy.requests(isLaterPage).every(({ status }) => status));
  await env.setReady("web-1", false);
  await waitForReadyPods(env, sliceRef, ["web-2"]);
  await env.waitUntilIdle();
  watch.stop();

  // The second page still has `web-0` as ready.
  expect(readyNamesByVersion.flat()).not.toContain("web-0");
  expect(proxy.requests(isPodListPage).filter(({ at }) => at > resumedAt)).toEqual([]);
});
