import fc from "fast-check";
import { expect, test } from "vitest";
import { canonicalizeIp, getIpFamily } from "../../../src/api/address.ts";
import type { Pod } from "../../../src/api/pod.ts";
import { createPodDecoder } from "../../../src/api/pod-decoder.ts";
import { decodeIdentity } from "../../../src/api/protobuf/identity.ts";
import { encodeObject } from "../../../src/api/protobuf/plain.ts";
import { pod } from "../../../src/testing/builders.ts";
import { createObjectGenerator } from "../../support/fixtures/random-objects.ts";

/** Reference implementation of the pod decoder, for plain objects. */
function buildExpectedPod({ metadata, spec, status }) {
  const ips = (status.podIPs ?? []).map(({ ip }) => canonicalizeIp(ip));
  const sidecars = (spec.initContainers ?? []).filter(({ restartPolicy }) => restartPolicy === "Always");
  const ready = status.conditions.find(({ type }) => type === "Ready");
  return {
    namespace: metadata.namespace,
    name: metadata.name,
    uid: "",
    labels: metadata.labels,
    ports: [...spec.containers, ...sidecars]
      .flatMap(({ ports = [] }) => ports)
      .map(({ name, containerPort, protocol = "TCP" }) => ({ name, containerPort, protocol })),
    IPv4: ips.find((ip) => getIpFamily(ip) === "IPv4") ?? "",
    IPv6: ips.find((ip) => getIpFamily(ip) === "IPv6") ?? "",
    nodeName: spec.nodeName,
    hostname: spec.hostname ?? "",
    subdomain: spec.subdomain ?? "",
    ready: ready.status === "True",
    terminating: metadata.deletionTimestamp !== undefined,
    hasReadinessGates: Boolean(spec.readinessGates?.length),
    finished: ["Succeeded", "Failed"].includes(status.phase),
    readyChangedAt: Date.parse(ready.lastTransitionTime) / 1000,
  };
}

test("the pod decoder matches the reference implementation for any previous pod", () => {
  const generator = createObjectGenerator(1);
  const decode = createPodDecoder();
  let previous: Pod | undefined;
  for (let iteration = 0; iteration < 500; iteration++) {
    const object = pod("web-1", {
      ...generator.pickPodOptions(["web"]),
      realistic: generator.nextBoolean(0.2),
    });
    object.status.conditions.reverse();
    const bytes = encodeObject("Pod", object);
    previous = decode(bytes, decodeIdentity(bytes), previous);
    expect(previous).toEqual(buildExpectedPod(object));
    expect(decode(bytes, decodeIdentity(bytes), previous)).toBe(previous);
  }
});

test("a corrupt pod decodes or throws, and a pod that is truncated inside a field always throws", () => {
  const encoded = encodeObject("Pod", pod("web-1", { ip: "10.0.0.1", at: 0 }));
  const decode = (bytes) => createPodDecoder()(bytes, decodeIdentity(bytes));
  const corruptions = fc.array(fc.tuple(fc.nat(encoded.length - 1), fc.nat(255)), { minLength: 1 });
  const decodesOrThrowsCleanly = (changes) => {
    const bytes = Buffer.from(encoded);
    for (const [offset, value] of changes) bytes[offset] = value;
    try {
      return typeof decode(bytes).name === "string";
    } catch (error) {
      return error instanceof Error && !(error instanceof TypeError);
    }
  };
  fc.assert(fc.property(corruptions, decodesOrThrowsCleanly), { seed: 1, numRuns: 2000 });
  for (let cutLength = 1; cutLength < 20; cutLength++)
    expect(() => decode(encoded.subarray(0, -cutLength))).toThrow(/corrupt protobuf|out of range/);
});
