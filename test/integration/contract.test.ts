import { MemoryCluster } from "../../src/testing/index.ts";
import { defineClusterContractTests } from "../support/oracle/cluster-contract.ts";

const cluster = new MemoryCluster();
cluster.setNamespace("absent", "absent");

defineClusterContractTests(
  () => ({
    cluster,
    createNamespace: (name) => cluster.setNamespace(name, "active"),
    terminateNamespace: (name) => cluster.setNamespace(name, "terminating"),
    put: (object) => cluster.apply(object, { manager: "other" }),
    compact: () => cluster.compact(),
  }),
  { timeoutSeconds: 1 },
);
