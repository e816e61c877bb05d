/**
 * Admission functions that mutate or reject slices and Endpoints, for both the in-memory cluster and a real
 * webhook.
 */
import { ApiError } from "../../../src/client/errors.ts";
import type { Admission, AdmissionRequest } from "../../../src/testing/server/registry.ts";

type PublishedObject = AdmissionRequest["object"];

export function getListedAddresses(object: PublishedObject): string[] {
  if (object.kind === "EndpointSlice") return (object.endpoints ?? []).flatMap(({ addresses }) => addresses);
  return (object.subsets ?? []).flatMap(({ addresses = [], notReadyAddresses = [] }) =>
    [...addresses, ...notReadyAddresses].map(({ ip }) => ip),
  );
}

export function getPorts(object: PublishedObject) {
  return object.kind === "EndpointSlice"
    ? (object.ports ?? [])
    : (object.subsets ?? []).flatMap(({ ports = [] }) => ports);
}

export const containsAnyAddress =
  (...ips: string[]) =>
  ({ verb, object }: AdmissionRequest) =>
    verb !== "delete" && getListedAddresses(object).some((ip) => ips.includes(ip));

/**
 * Returns an admission function that rejects with `code` if `shouldReject` is truthy. The error names no
 * field.
 */
export function createRejectingAdmission(
  shouldReject: (review: AdmissionRequest) => unknown,
  code = 400,
): Admission {
  return (review) => {
    if (shouldReject(review))
      throw new ApiError(
        code,
        "",
        'admission webhook "test.example.com" denied the request: not allowed here',
      );
  };
}

function createMutatingAdmission(mutate: (object: PublishedObject) => unknown): Admission {
  return ({ verb, object }) => void (verb !== "delete" && mutate(object));
}

/** The IPv4 and IPv6 addresses that `replaceAddress` substitutes. No pod has them. */
export const SUBSTITUTE_ADDRESSES = ["198.51.100.77", "2001:db8::a17"];

/** Factories of mutating admission functions. Those that affect one address take it as `ip`. */
export const MUTATIONS = {
  appProtocol: () =>
    createMutatingAdmission((object) => {
      for (const port of getPorts(object)) port.appProtocol = "altered";
    }),
  portNumber: () =>
    createMutatingAdmission((object) => {
      for (const port of getPorts(object)) port.port = 15_001;
    }),
  label: () =>
    createMutatingAdmission(({ metadata }) =>
      Object.assign(metadata, { labels: { ...metadata.labels, altered: "yes" } }),
    ),
  hints: () =>
    createMutatingAdmission((object) => {
      for (const endpoint of object.kind === "EndpointSlice" ? (object.endpoints ?? []) : [])
        endpoint.hints = { forZones: [{ name: "altered" }] };
    }),
  allReady: () =>
    createMutatingAdmission((object) => {
      if (object.kind === "EndpointSlice")
        for (const endpoint of object.endpoints ?? []) endpoint.conditions = { ready: true };
      else
        for (const subset of object.subsets ?? []) {
          subset.addresses = [...(subset.addresses ?? []), ...(subset.notReadyAddresses ?? [])];
          subset.notReadyAddresses = undefined;
        }
    }),
  dropAddress: (ip: string) =>
    createMutatingAdmission((object) => {
      if (object.kind === "EndpointSlice") {
        object.endpoints = object.endpoints?.filter(({ addresses }) => addresses[0] !== ip);
        return;
      }
      const omitAddress = (list = []) => list.filter((address) => address.ip !== ip);
      object.subsets = object.subsets
        ?.map((subset) => ({
          ...subset,
          addresses: omitAddress(subset.addresses),
          notReadyAddresses: omitAddress(subset.notReadyAddresses),
        }))
        .filter((subset) => subset.addresses.length + subset.notReadyAddresses.length > 0);
    }),
  replaceAddress: (ip: string) =>
    createMutatingAdmission((object) => {
      const substitute = SUBSTITUTE_ADDRESSES[Number(ip.includes(":"))];
      Object.assign(object, JSON.parse(JSON.stringify(object).replaceAll(`"${ip}"`, `"${substitute}"`)));
    }),
};

/** Simulates a ResourceQuota of `maxCount` on `count/endpointslices.discovery.k8s.io`. */
export function createQuotaAdmission(
  maxCount: number,
  countSlices: (namespace: string) => number,
): Admission {
  return ({ verb, object }) => {
    if (
      verb === "create" &&
      object.kind === "EndpointSlice" &&
      countSlices(object.metadata.namespace ?? "") >= maxCount
    )
      throw new ApiError(
        403,
        "Forbidden",
        `endpointslices.discovery.k8s.io is forbidden: exceeded quota: ${maxCount}`,
      );
  };
}
