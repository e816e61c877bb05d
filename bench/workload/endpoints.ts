import type { Plain } from "../../src/api/protobuf/plain.ts";
import type { Fleet, FleetPod } from "./fleet.ts";

const MAX_ADDRESSES = 1000;

/** Returns true if each Service's Endpoints lists exactly its pods, all ready except those in `unready`. */
export function endpointsMatchFleet(
  fleet: Fleet,
  objects: readonly Plain<"Endpoints">[],
  unready: ReadonlySet<FleetPod> = new Set(),
): boolean {
  const byName = new Map(objects.map(({ metadata, subsets = [] }) => [metadata.name, subsets]));
  return fleet.apps.every(({ pods, services }) => {
    const expectedFields = new Map(
      [...pods].map((pod) => [pod.name, unready.has(pod) ? "notReadyAddresses" : "addresses"]),
    );
    return services.every((service) => {
      const matches = byName
        .get(service)
        ?.flatMap((subset) =>
          (["addresses", "notReadyAddresses"] as const).flatMap((field) =>
            (subset[field] ?? []).map(({ targetRef }) => expectedFields.get(targetRef?.name ?? "") === field),
          ),
        );
      return matches?.length === Math.min(pods.size, MAX_ADDRESSES) && matches.every(Boolean);
    });
  });
}
