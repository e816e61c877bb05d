/** The API version and resource name of each kind that slicekeeper reads or writes. */
export const RESOURCES = {
  Service: { apiVersion: "v1", plural: "services" },
  Pod: { apiVersion: "v1", plural: "pods" },
  Node: { apiVersion: "v1", plural: "nodes" },
  Endpoints: { apiVersion: "v1", plural: "endpoints" },
  Event: { apiVersion: "v1", plural: "events" },
  EndpointSlice: { apiVersion: "discovery.k8s.io/v1", plural: "endpointslices" },
  Lease: { apiVersion: "coordination.k8s.io/v1", plural: "leases" },
} as const;

export type Kind = keyof typeof RESOURCES;
