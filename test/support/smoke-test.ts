import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { pod, podIP, service } from "../../src/testing/builders.ts";
import type { Admin } from "./env/admin.ts";
import { waitUntil } from "./wait.ts";

/** Creates a namespace with a random name, and returns the name. */
export async function createRandomNamespace(admin: Admin): Promise<string> {
  const name = `test-${randomUUID().slice(0, 8)}`;
  await admin.createNamespace(name);
  return name;
}

/** Adds a Service with two pods on `node-0`, and waits until slicekeeper has published them. */
export async function expectServicePublished(admin: Admin, namespace: string, name = "web"): Promise<void> {
  const ips = [podIP(1), podIP(2)];
  await admin.create(service(name, { namespace }));
  await Promise.all(ips.map((ip, index) => admin.putPod(pod(`${name}-${index}`, { namespace, ip }))));
  await waitUntil(async () => {
    const labelSelector = `kubernetes.io/service-name=${name}`;
    const slices = await admin.list("EndpointSlice", { namespace, labelSelector });
    const addresses = slices
      .flatMap(({ endpoints }) => endpoints ?? [])
      .flatMap(({ addresses }) => addresses);
    assert.deepEqual(addresses.sort(), ips);
  }, 60_000);
}
