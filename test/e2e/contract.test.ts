import { afterAll, beforeAll, describe } from "vitest";
import { RESOURCES } from "../../src/client/cluster.ts";
import { connect } from "../../src/client/rest-client.ts";
import {
  type ControlPlane,
  ETCD_TOOLS,
  getServerMinorVersion,
  getStrictIpFlags,
  startControlPlane,
} from "../support/env/control-plane.ts";
import { hasTool } from "../support/env/tools.ts";
import { defineClusterContractTests } from "../support/oracle/cluster-contract.ts";

// The in-memory server always validates IPs strictly.
const flags = getStrictIpFlags(true);
const acceptsOldSpellings = flags.length === 0;
const deletesEndpoints = getServerMinorVersion() < 37;

let plane: ControlPlane;

function put(object) {
  if (object.kind === "Pod") return plane.admin.putPod(object);
  if (object.kind === "Node") return plane.admin.create(object);
  const { apiVersion, plural } = RESOURCES[object.kind];
  const { namespace, name } = object.metadata;
  const path = `/${apiVersion === "v1" ? "api" : "apis"}/${apiVersion}/namespaces/${namespace}/${plural}/${name}`;
  return plane.admin.send("PUT", `${path}?fieldManager=other`, object);
}

/** Compacts etcd, then restarts the API server, whose watch cache would still serve old resourceVersions. */
async function compact() {
  const { metadata } = await plane.admin.createNamespace("compacted");
  const body = JSON.stringify({ revision: metadata.resourceVersion, physical: true });
  await fetch(`${plane.etcdUrl}/v3/kv/compaction`, { method: "POST", body });
  await plane.killApiServer();
  await plane.startApiServer();
}

for (const etcdTool of ETCD_TOOLS)
  describe.runIf(hasTool(etcdTool))(`on ${etcdTool}`, () => {
    let cluster: Awaited<ReturnType<typeof connect>>;

    beforeAll(async () => {
      plane = await startControlPlane({ flags, etcdTool });
      cluster = await connect({ kubeconfig: plane.kubeconfig });
    });

    afterAll(async () => {
      cluster?.close();
      await plane?.stop();
    });

    defineClusterContractTests(() => ({
      cluster,
      acceptsOldSpellings,
      deletesEndpoints,
      createNamespace: (name) => plane.admin.createNamespace(name),
      terminateNamespace: (name) => plane.admin.delete("Namespace", { name }),
      put,
      compact,
    }));
  });
