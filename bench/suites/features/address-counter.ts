import { SLICE_MANAGED_BY } from "../../../src/api/well-known.ts";
import type { Admin } from "../../../test/support/env/admin.ts";
import { pollUntil } from "../../poll.ts";
import { TIMEOUT_MS } from "./timing.ts";

export const ENDPOINTS = "Endpoints";

/** Counts published addresses by the slices' managed-by label. Endpoints are counted under `ENDPOINTS`. */
export async function startAddressCounter(admin: Admin) {
  const sizes = new Map<string, number>();
  const totals = new Map<string, number>();
  const recordSize = (manager: string, uid = "", size = 0): void => {
    totals.set(manager, (totals.get(manager) ?? 0) + size - (sizes.get(uid) ?? 0));
    sizes.set(uid, size);
  };
  const watches = await Promise.all([
    admin.watch("EndpointSlice", {}, (type, { metadata, endpoints }) =>
      recordSize(
        metadata.labels?.[SLICE_MANAGED_BY] ?? "",
        metadata.uid,
        type === "DELETED" ? 0 : endpoints?.length,
      ),
    ),
    admin.watch("Endpoints", {}, (type, { metadata, subsets }) =>
      recordSize(ENDPOINTS, metadata.uid, type === "DELETED" ? 0 : subsets?.[0]?.addresses?.length),
    ),
  ]);
  return {
    async waitForCount(manager: string, expectedCount: number): Promise<void> {
      if (!(await pollUntil(() => totals.get(manager) === expectedCount, TIMEOUT_MS, 2)))
        throw new Error(`${manager} lists ${totals.get(manager)} addresses, expected ${expectedCount}`);
    },
    stop() {
      for (const watch of watches) watch.stop();
    },
  };
}
