import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createTempDirectory } from "../../../test/support/env/processes.ts";

/** The contenders' ServiceAccount, which distinguishes their requests from the benchmark's. */
export const ACCOUNT = { namespace: "kube-system", name: "contender" };

const POLICY = {
  apiVersion: "audit.k8s.io/v1",
  kind: "Policy",
  // Logs only the RequestReceived stage, so that rejected and cancelled requests are counted too.
  omitStages: ["ResponseStarted", "ResponseComplete", "Panic"],
  rules: [
    {
      level: "Metadata",
      users: [`system:serviceaccount:${ACCOUNT.namespace}:${ACCOUNT.name}`],
      verbs: ["get", "list"],
      resources: [
        { group: "", resources: ["pods", "services", "nodes", "endpoints"] },
        { group: "discovery.k8s.io", resources: ["endpointslices"] },
      ],
    },
  ],
};

/**
 * Reads the contenders' LIST and GET requests from the audit log. A proxy would compete with them for CPU.
 */
export class AuditLog {
  readonly serverFlags: string[];
  readonly #file: string;

  constructor() {
    const directory = createTempDirectory();
    const policyPath = join(directory, "policy.json");
    writeFileSync(policyPath, JSON.stringify(POLICY));
    this.#file = join(directory, "audit.log");
    // The size limit prevents log rotation, which would lose entries.
    this.serverFlags = [
      `--audit-policy-file=${policyPath}`,
      `--audit-log-path=${this.#file}`,
      "--audit-log-maxsize=100000",
    ];
  }

  /** Returns the resource of each request so far, oldest first. */
  readResources(): string[] {
    const lines = readFileSync(this.#file, "utf8").split("\n").slice(0, -1);
    return lines.map((line) => (JSON.parse(line) as { objectRef: { resource: string } }).objectRef.resource);
  }
}
