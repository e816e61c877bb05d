import { expect, test } from "vitest";
import { generateSliceNames } from "../../../src/planner/metadata.ts";
import { getShardIndex } from "../../../src/util/hash.ts";

// Two releases run concurrently during an upgrade, and must compute the same slice names and shards.

test("slice names are stable across releases", () => {
  const names = generateSliceNames(
    { name: "web", uid: "1234" },
    "endpointslice-controller.k8s.io",
    "IPv4",
    (name) => name.endsWith("1"),
  );
  expect([names.next().value, names.next().value]).toMatchInlineSnapshot(`
    [
      "web-ftsk40",
      "web-ftsk42",
    ]
  `);
});

test("the shard of a namespace is stable across releases", () => {
  expect(
    ["default", "kube-system", "shop", "blog"].map((name) => getShardIndex(name, 7)),
  ).toMatchInlineSnapshot(`
    [
      6,
      0,
      3,
      3,
    ]
  `);
});

function generateNames(name: string, count: number): string[] {
  const names = generateSliceNames(
    { name, uid: "1234" },
    "endpointslice-controller.k8s.io",
    "IPv4",
    () => false,
  );
  return Array.from({ length: count }, () => names.next().value);
}

test.each([1, 54, 55, 56, 57, 58, 63])(
  "slice names of a %i-character Service are distinct DNS labels that start with its first 57",
  (length) => {
    const name = "s".repeat(length);
    const names = generateNames(name, 1400);
    expect(
      names.filter((sliceName) => sliceName.length > 63 || !sliceName.startsWith(name.slice(0, 57))),
    ).toEqual([]);
    expect(new Set(names).size).toBe(names.length);
  },
);

test("a long Service name keeps the usual suffix if the slice name has the prefix that ingress-nginx requires", () => {
  const prefix = "s".repeat(56);
  expect(generateNames(prefix, 36).at(-1)).toBe(`${prefix}-ftsk4z`);
  expect(generateNames(`${prefix}-x`, 1)).toEqual([`${prefix}-ftsk40`]);
});

test("slice names with a 57-character prefix are stable across releases", () => {
  const prefix = "s".repeat(57);
  expect(generateNames(`${prefix}x`, 2)).toEqual([`${prefix}-ftsk4`, `${prefix}-ftsk5`]);
});
