import { expect, test } from "vitest";
import { getPortGroupKey } from "../../../src/api/port-group.ts";
import { codecs } from "../../../src/api/protobuf/codec.ts";
import { planSlices } from "../../../src/planner/plan-slices.ts";
import type { ExistingSlice } from "../../../src/planner/slice-job.ts";

const IP = "10.0.0.1";
const ENDPOINT = { addresses: [IP], conditions: { ready: true } };
const PORTS = [{ name: "http", port: 8080, protocol: "TCP" }];
const GROUP = getPortGroupKey("IPv4", PORTS);

/** `keys` is `[IP]` or empty. */
function buildSlice(name, keys, overrides: Partial<ExistingSlice> = {}): ExistingSlice {
  const endpoints = keys.map(() => ENDPOINT);
  return {
    name,
    family: "IPv4",
    group: GROUP,
    bytes: codecs.sliceContent.encode({ addressType: "IPv4", ports: PORTS, endpoints }),
    keys,
    draining: false,
    frozen: false,
    indeterminate: null,
    rejectedKeys: [],
    outdated: false,
    undeletable: false,
    ...overrides,
  };
}

/** Plans one round in which only `IP` is desired. Returns the addresses of each edited slice, by name. */
function planAddresses(slices, { onePerGroup }) {
  const { edits } = planSlices({
    kind: "slices",
    keys: [IP],
    desired: [{ family: "IPv4", group: GROUP, keys: [IP], endpoints: [ENDPOINT] }],
    slices,
    fill: 100,
    placeholderFamilies: [],
    mayCreate: true,
    minimizeSliceCount: false,
    onePerGroup,
  });
  const decodeAddresses = (content) =>
    content ? codecs.sliceContent.decode(content).endpoints.flatMap(({ addresses }) => addresses) : [];
  return Object.fromEntries(edits.map(({ name, content }) => [name, decodeAddresses(content)]));
}

test("the retry of an indeterminate write keeps an endpoint whose other copy was rejected by admission", () => {
  const slices = [
    buildSlice("rejected", [IP], { rejectedKeys: [IP] }),
    buildSlice("retried", [IP], { draining: true, indeterminate: { added: [], dropped: [] } }),
  ];
  expect(planAddresses(slices, { onePerGroup: false })).toEqual({ retried: [IP] });
});

test("the retry of a mirrored slice's indeterminate delete keeps an address that no other slice lists", () => {
  const slices = [
    buildSlice("destination", []),
    buildSlice("retried", [], { indeterminate: { added: [], dropped: [IP] } }),
  ];
  expect(planAddresses(slices, { onePerGroup: true })).toEqual({ destination: [IP], retried: [IP] });
});
