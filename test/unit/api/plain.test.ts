import { expect, test } from "vitest";
import { codecs } from "../../../src/api/protobuf/codec.ts";
import { decodeObject, encodeObject } from "../../../src/api/protobuf/plain.ts";
import { node, pod, service } from "../../../src/testing/builders.ts";

const roundTrip = (object) => decodeObject(object.kind, encodeObject(object.kind, object));

test("a slice round-trips, including an empty port name and false conditions", () => {
  const slice = {
    apiVersion: "discovery.k8s.io/v1",
    kind: "EndpointSlice",
    metadata: {
      name: "web-1",
      creationTimestamp: "2026-01-02T03:04:05Z",
      labels: JSON.parse('{"__proto__": "a", "constructor": "b", "empty": ""}'),
      managedFields: [{ manager: "kubectl", fieldsV1: { "f:endpoints": {} } }],
    },
    addressType: "IPv4",
    ports: [{ name: "", port: 80, protocol: "TCP" }],
    endpoints: [{ addresses: ["10.0.0.1"], conditions: { ready: false, serving: true } }],
  };
  expect(roundTrip(slice)).toEqual(slice);
  expect(Object.keys(roundTrip(slice).metadata.labels)).toEqual(["__proto__", "constructor", "empty"]);
});

test("a targetPort is a number or a name", () => {
  const ports = [
    { port: 80, targetPort: 8080 },
    { port: 81, targetPort: "8080" },
  ];
  expect(roundTrip(service("web", { ports })).spec.ports).toEqual(ports);
});

test("a quantity may be given as a number", () => {
  expect(roundTrip(node("a", { cpu: 0.5 })).status.allocatable).toEqual({ cpu: "0.5" });
});

test("a time may be a Date, and a Lease's keeps its microseconds", () => {
  const spec = {
    acquireTime: new Date("2026-01-02T03:04:05.060Z"),
    renewTime: "2026-01-02T03:04:05.000789Z",
  };
  expect(roundTrip({ kind: "Lease", spec }).spec).toEqual({
    ...spec,
    acquireTime: "2026-01-02T03:04:05.060000Z",
  });
});

test("nulls, unknown fields and the zero values of unset fields are omitted", () => {
  const metadata = {
    name: "a",
    generateName: "",
    generation: 0,
    labels: {},
    creationTimestamp: { seconds: 0 },
  };
  expect(decodeObject("Pod", codecs.metadata.encode({ metadata })).metadata).toEqual({ name: "a" });
  expect(roundTrip({ kind: "Endpoints", subsets: null, other: 1 })).toEqual({
    apiVersion: "v1",
    kind: "Endpoints",
  });
});

test.each([
  [pod("a", { labels: { v: 1 } }), 'metadata.labels["v"]: expected a string, found 1'],
  [service("a", { ports: [{ port: "80" }] }), 'spec.ports[0].port: expected an integer, found "80"'],
  [service("a", { ports: {} }), "spec.ports: expected a list, found an object"],
  [service("a", { ports: [null] }), "spec.ports[0]: expected an object, found null"],
  [
    { kind: "Pod", metadata: { deletionTimestamp: "soon" } },
    'metadata.deletionTimestamp: expected an RFC 3339 time, found "soon"',
  ],
])("a field of the wrong type is rejected with its path (%#)", (object, message) => {
  expect(() => encodeObject(object.kind, object)).toThrow(message);
});
