import { expect, test } from "vitest";
import { findSurplusSlices } from "../../../src/planner/plan-request.ts";

test("a slice is not surplus if the only other slice's endpoints move to other ports", () => {
  const slices = [
    { name: "db-0", service: "db", group: "old-ports", keys: ["vm-0"] },
    { name: "db-1", service: "db", group: "old-ports", keys: ["vm-1"] },
  ];
  const getSurplusNames = (group) =>
    findSurplusSlices(slices, [{ group, keys: ["vm-0"] }], 100).map(({ name }) => name);
  expect(getSurplusNames("old-ports")).toEqual(["db-1"]);
  expect(getSurplusNames("new-ports")).toEqual([]);
});
