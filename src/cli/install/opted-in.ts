import { decodeIdentity } from "../../api/protobuf/identity.ts";
import { decodeService, type Service } from "../../api/service.ts";
import { decodeSlice } from "../../api/slice-decoder.ts";
import { ANNOTATION_MANAGER, SERVICE_NAME, SLICE_MANAGED_BY } from "../../api/well-known.ts";
import type { Cluster, Scope } from "../../client/cluster.ts";
import { listAll } from "../../informer/list.ts";

const NEVER_ABORTED = new AbortController().signal;

/** Returns the Services that only slicekeeper manages, each with its resourceVersion. */
export async function listOptedInServices(
  cluster: Cluster,
  scope: Scope,
): Promise<(Service & { readonly resourceVersion: string })[]> {
  const services: (Service & { resourceVersion: string })[] = [];
  const visit = (bytes: Uint8Array): void => {
    const id = decodeIdentity(bytes);
    const service = decodeService(bytes, id);
    if (service.manager === ANNOTATION_MANAGER)
      services.push({ ...service, resourceVersion: id.resourceVersion });
  };
  await listAll(cluster, "Service", scope, visit, NEVER_ABORTED);
  return services;
}

/** Returns the keys of the Services that have a slice which no built-in controller would update or delete. */
export async function listServicesWithOptInSlices(
  cluster: Cluster,
  { namespace, name }: Scope,
): Promise<string[]> {
  const keys = new Set<string>();
  const labelSelector = `${SLICE_MANAGED_BY}=${ANNOTATION_MANAGER}${name ? `,${SERVICE_NAME}=${name}` : ""}`;
  const visit = (bytes: Uint8Array): void => {
    const slice = decodeSlice(bytes, decodeIdentity(bytes));
    keys.add(`${slice.namespace}/${slice.service}`);
  };
  await listAll(cluster, "EndpointSlice", { namespace, labelSelector }, visit, NEVER_ABORTED);
  return [...keys];
}
