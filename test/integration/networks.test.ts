import { expect, test } from "vitest";
import { check, explain } from "../../src/index.ts";
import { service } from "../../src/testing/index.ts";
import { createMemoryEnv } from "../support/env/memory-env.ts";

const CIDRS = { networkCidrs: "192.168.7.0/24,fd00:7::/64" };
const buildNetworkStatus = (...entries) => ({
  annotations: { "k8s.v1.cni.cncf.io/network-status": JSON.stringify(entries) },
});
const buildAttachment = (name, ...ips) =>
  buildNetworkStatus({ name: "pods", ips: ["10.0.0.9"], default: true }, { name, ips });

async function startWithNetwork(options, network = "default/storage") {
  const env = createMemoryEnv();
  const annotations = { "slicekeeper/selector": "app=web", "slicekeeper/network": network };
  env.cluster.apply(service("web", { selector: null, annotations }));
  env.putPod(0, buildAttachment("default/storage", "192.168.7.1", "fd00:7::1"));
  env.putPod(1, buildAttachment("storage", "169.254.169.254", "192.168.7.2"));
  env.putPod(2, buildAttachment("default/storage", "10.96.0.1"));
  env.putPod(3, buildAttachment("other/storage", "192.168.7.4"));
  env.putPod(4, { annotations: { "k8s.v1.cni.cncf.io/network-status": "[{" } });
  env.putPod(
    5,
    buildNetworkStatus(null, 7, { name: "storage", ips: "192.168.7.6" }, { name: "storage", ips: [7] }),
  );
  await env.start(options);
  const getAddresses = () => env.getPublishedEndpoints().flatMap((endpoint) => endpoint.addresses);
  const getEventMessages = () => env.cluster.objects("Event").map(({ message }) => message);
  return {
    ...env,
    getAddresses,
    getEventMessages,
    inspectOptions: { cluster: env.cluster, clock: env.clock },
  };
}

test("only addresses on the named network and inside --network-cidrs are published, and pod updates are applied", async () => {
  const { getAddresses, getEventMessages, putPod, clock } = await startWithNetwork(CIDRS);
  expect(getAddresses()).toEqual(["192.168.7.1", "192.168.7.2"]);
  expect(getEventMessages()).toEqual(["Pod web-2 is skipped: 10.96.0.1 is outside --network-cidrs"]);

  putPod(0, buildAttachment("storage", "192.168.8.1"));
  putPod(3, buildAttachment("storage", "192.168.7.4"));
  await clock.advance(100);
  expect(getAddresses()).toEqual(["192.168.7.2", "192.168.7.4"]);
});

test("without --network-cidrs no address is published, including the pods' primary addresses", async () => {
  const { getAddresses, getEventMessages } = await startWithNetwork({});
  expect(getAddresses()).toEqual([]);
  expect(getEventMessages()).toEqual([
    expect.stringContaining("secondary networks are disabled without --network-cidrs"),
  ]);
});

test("the CIDR ::/0 allows no IPv4 address", async () => {
  expect((await startWithNetwork({ networkCidrs: "::/0" })).getAddresses()).toEqual([]);
});

test("a malformed network name records an Event", async () => {
  const { getAddresses, getEventMessages } = await startWithNetwork(CIDRS, "storage");
  expect([getAddresses(), getEventMessages()]).toEqual([
    [],
    [expect.stringContaining("not of the form NAMESPACE/NAME")],
  ]);
});

test("explain reports why each pod is excluded, and check requires --network-cidrs", async () => {
  const { clock, inspectOptions } = await startWithNetwork(CIDRS);
  const { endpoints } = await clock.until(explain("web", { ...inspectOptions, ...CIDRS }));
  const noAddressMessage = "its network-status annotation has no IPv4 address on default/storage";
  expect(endpoints.map(({ reasons }) => reasons[0]?.message)).toEqual([
    undefined,
    undefined,
    "10.96.0.1 is outside --network-cidrs",
    ...Array(3).fill(noAddressMessage),
  ]);
  expect(await clock.until(check({ ...inspectOptions, ...CIDRS }))).toMatchObject({
    differences: [],
    unchecked: [],
  });
  expect(await clock.until(check(inspectOptions))).toMatchObject({
    differences: [],
    unchecked: [expect.stringContaining("--network-cidrs")],
  });
});
