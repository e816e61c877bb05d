import { getControlPlaneVersions, getToolVersion, hasTool } from "./tools.ts";

/** Installs the control plane once, before the parallel real-server tests start, and prints its versions. */
export function setup() {
  console.error(`Control plane: ${getControlPlaneVersions()}`);
  if (hasTool("etcd-3.4")) console.error(`Tests named "etcd-3.4" use etcd ${getToolVersion("etcd-3.4")}`);
}
