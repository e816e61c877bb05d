import { randomInt, randomUUID } from "node:crypto";
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { sleep } from "../wait.ts";
import { createAdmin } from "./admin.ts";
import { createAuthority } from "./certificates.ts";
import { createTempDirectory, type Process, startProcess } from "./processes.ts";
import { getToolPath, getToolVersion } from "./tools.ts";

export const ENDPOINT_CONTROLLERS = [
  "endpointslice-controller",
  "endpointslice-mirroring-controller",
  "endpoints-controller",
];

/** Flags that raise the built-in controllers' rate limits and concurrency until they are no bottleneck. */
export const TUNED_FLAGS = [
  "--kube-api-qps=5000",
  "--kube-api-burst=10000",
  "--concurrent-service-endpoint-syncs=50",
];

/** `TEST_HTTP=1.1` disables HTTP/2 in the API server and in the fault proxy. */
export const IS_HTTP1_ONLY = process.env.TEST_HTTP === "1.1";

/** Returns 34 for kube-apiserver 1.34.3. */
export const getServerMinorVersion = () => Number(getToolVersion("kube-apiserver").split(".")[1]);

/**
 * Returns the API server flags that set StrictIPCIDRValidation to `enabled`, or none before 1.33,
 * which has no such gate and accepts leading zeros and IPv4-mapped addresses. It defaults to true from 1.36.
 */
export function getStrictIpFlags(enabled: boolean): string[] {
  return getServerMinorVersion() >= 33 ? [`--feature-gates=StrictIPCIDRValidation=${enabled}`] : [];
}

export interface KubeconfigOptions {
  /** An alternative URL of the API server, such as a proxy's. */
  readonly server?: string;
  /** A bearer token. Defaults to the administrator's, unless `user` is set. */
  readonly token?: string;
  /**
   * Authenticates as this user by client certificate, with only the RBAC permissions of its groups and
   * bindings.
   */
  readonly user?: string;
  readonly groups?: string[];
  readonly namespace?: string;
}

/** On etcd 3.4, as on Kubernetes 1.30, the API server serves consistent lists from etcd and not from its cache. */
export const ETCD_TOOLS = ["etcd", "etcd-3.4"] as const;

export interface ControlPlaneOptions {
  /** Flags for the API server, which override the defaults, or a function that builds them at each start. */
  readonly flags?: string[] | ((etcdUrl: string) => string[]);
  readonly etcdTool?: (typeof ETCD_TOOLS)[number];
}

export type ControlPlane = Awaited<ReturnType<typeof startControlPlane>>;

/**
 * Returns a free port below the ephemeral range, so that no outgoing connection takes it during a restart.
 */
function findFreePort(): Promise<number> {
  const port = randomInt(12_000, 32_000);
  return new Promise((resolve) => {
    const server = createServer().on("error", () => resolve(findFreePort()));
    server.listen(port, "127.0.0.1", () => server.close(() => resolve(port)));
  });
}

/** Starts a dual-stack etcd and kube-apiserver on loopback. */
export async function startControlPlane({ flags = [], etcdTool = "etcd" }: ControlPlaneOptions = {}) {
  const directory = createTempDirectory();
  const dataDirectory = join(directory, "etcd");
  const authority = createAuthority();
  const serving = authority.issue("kube-apiserver");
  const token = randomUUID();
  writeFileSync(join(directory, "tokens.csv"), `${token},admin,admin,system:masters\n`);

  const [port, etcdPort, peerPort] = await Promise.all([findFreePort(), findFreePort(), findFreePort()]);
  const url = `https://127.0.0.1:${port}`;
  const etcdUrl = `http://127.0.0.1:${etcdPort}`;
  const admin = createAdmin(url, readFileSync(authority.cert), token);
  const processes: Process[] = [];
  let etcd: Process;
  let apiServer: Process;

  async function startEtcd() {
    etcd = startProcess(getToolPath(etcdTool), [
      `--data-dir=${dataDirectory}`,
      `--listen-client-urls=${etcdUrl}`,
      `--advertise-client-urls=${etcdUrl}`,
      `--listen-peer-urls=http://127.0.0.1:${peerPort}`,
      "--unsafe-no-fsync",
    ]);
    await etcd.waitUntilReady(async () => (await fetch(`${etcdUrl}/health`)).ok);
  }

  async function launchApiServer(port: number) {
    const server = startProcess(
      getToolPath("kube-apiserver"),
      [
        `--etcd-servers=${etcdUrl}`,
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        `--secure-port=${port}`,
        `--tls-cert-file=${serving.cert}`,
        `--tls-private-key-file=${serving.key}`,
        `--client-ca-file=${authority.cert}`,
        `--token-auth-file=${join(directory, "tokens.csv")}`,
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        `--service-account-key-file=${serving.cert}`,
        `--service-account-signing-key-file=${serving.key}`,
        "--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
        "--endpoint-reconciler-type=none",
        "--disable-admission-plugins=ServiceAccount",
        ...(IS_HTTP1_ONLY ? ["--disable-http2-serving"] : []),
        ...(Array.isArray(flags) ? flags : flags(etcdUrl)),
      ],
      // Trades memory for less garbage collection CPU time on small machines.
      { GOGC: "300" },
    );
    processes.push(server);
    const client = createAdmin(`https://127.0.0.1:${port}`, readFileSync(authority.cert), token);
    await server.waitUntilReady(() => client.send("GET", "/readyz")).finally(client.close);
    return server;
  }

  async function startApiServer() {
    apiServer = await launchApiServer(port);
    // Until the server has created the `kubernetes` Service, its allocator may fail to assign cluster IPs.
    await apiServer.waitUntilReady(() => admin.get("Service", { namespace: "default", name: "kubernetes" }));
  }

  function writeKubeconfig(options: KubeconfigOptions = {}): string {
    const clientKeyPair = options.user && authority.issue(options.user, options.groups);
    const user = clientKeyPair
      ? { "client-certificate": clientKeyPair.cert, "client-key": clientKeyPair.key }
      : { token: options.token ?? token };
    const cluster = { server: options.server ?? url, "certificate-authority": authority.cert };
    const config = {
      apiVersion: "v1",
      kind: "Config",
      "current-context": "test",
      clusters: [{ name: "test", cluster }],
      users: [{ name: "test", user }],
      contexts: [{ name: "test", context: { cluster: "test", user: "test", namespace: options.namespace } }],
    };
    const path = join(directory, `kubeconfig-${randomUUID()}`);
    writeFileSync(path, JSON.stringify(config), { mode: 0o600 });
    return path;
  }

  async function stop() {
    admin.close();
    await Promise.all([...processes, etcd].map((process) => process?.kill()));
    rmSync(directory, { recursive: true, force: true });
  }

  try {
    await startEtcd();
    await startApiServer();
  } catch (error) {
    await stop();
    throw error;
  }
  const kubeconfig = writeKubeconfig();

  return {
    url,
    etcdUrl,
    admin,
    /** The administrator's bearer token and kubeconfig. */
    token,
    kubeconfig,
    writeKubeconfig,
    authority,
    serving,
    stop,
    startApiServer,
    killApiServer: () => apiServer.kill(),
    /** Returns the PIDs of the API server and etcd. */
    getPids: () => [apiServer.pid, etcd.pid],

    /** Starts another API server on the same etcd. `restart` stops it as an upgrade would. */
    async addApiServer() {
      const port = await findFreePort();
      let server = await launchApiServer(port);
      async function restart(whileDown: () => Promise<unknown>) {
        server.signal("SIGTERM");
        // A graceful shutdown would wait a minute for open watches.
        await Promise.race([server.exited, sleep(3000)]);
        await server.kill();
        await whileDown();
        server = await launchApiServer(port);
      }
      return { url: `https://127.0.0.1:${port}`, restart };
    },

    /** Copies etcd's data directory. The returned function restores the cluster from the copy. */
    snapshotEtcd() {
      const copy = createTempDirectory();
      etcd.signal("SIGSTOP");
      cpSync(dataDirectory, copy, { recursive: true });
      etcd.signal("SIGCONT");
      return async function restore() {
        await Promise.all([apiServer.kill(), etcd.kill()]);
        rmSync(dataDirectory, { recursive: true });
        cpSync(copy, dataDirectory, { recursive: true });
        await startEtcd();
        await startApiServer();
      };
    },

    /** Starts kube-controller-manager, without waiting for its caches. It stops with the control plane. */
    startControllerManager(
      options: { controllers?: string[]; flags?: string[]; kubeconfig?: string } = {},
    ): Process {
      const manager = startProcess(getToolPath("kube-controller-manager"), [
        `--kubeconfig=${options.kubeconfig ?? kubeconfig}`,
        `--controllers=${(options.controllers ?? ENDPOINT_CONTROLLERS).join(",")}`,
        "--leader-elect=false",
        "--secure-port=0",
        ...(options.flags ?? []),
      ]);
      processes.push(manager);
      return manager;
    },

    /** Requests a token for an existing ServiceAccount. */
    async createServiceAccountToken(namespace: string, name: string): Promise<string> {
      const path = `/api/v1/namespaces/${namespace}/serviceaccounts/${name}/token`;
      return (await admin.send("POST", path, { spec: {} })).status.token;
    },
  };
}
