import { Resolver } from "node:dns/promises";
import { sendRequest } from "../support/env/traffic.ts";
import { waitUntil } from "../support/wait.ts";
import { applyObjects, BASE_IMAGE, PORTS, runShell } from "./node.ts";

const CLUSTER_IP = "10.96.0.80";
/** Serves for 4 s after SIGTERM, which gives kube-proxy time to remove the endpoint. */
const SERVER_SCRIPT = `require("http").createServer((_, reply) => reply.end()).listen(8000);
  process.on("SIGTERM", () => setTimeout(process.exit, 4000));`;

const resolver = new Resolver({ timeout: 2000, tries: 1 });
resolver.setServers([`127.0.0.1:${PORTS.dns}`]);

/** Request senders for the three routes to the app. */
export const ROUTES = {
  "kube-proxy": () => sendRequest(CLUSTER_IP, 80),
  ingress: () => sendRequest("127.0.0.1", PORTS.ingress),
  async dns(index: number) {
    const addresses = await resolver.resolve4("web-pods.shop.svc.cluster.local");
    return sendRequest(addresses[index % addresses.length] as string, 8000);
  },
};

/** Deploys three pods with a ClusterIP Service, a headless Service and an Ingress. */
export async function deployApp() {
  const [labels, ports] = [{ app: "web" }, [{ name: "http", port: 80, targetPort: 8000 }]];
  const buildObject = (apiVersion: string, kind: string, name: string, spec: object) => ({
    apiVersion,
    kind,
    metadata: { namespace: "shop", name },
    spec,
  });
  const container = {
    name: "web",
    image: BASE_IMAGE,
    command: ["node", "-e", SERVER_SCRIPT],
    readinessProbe: { httpGet: { port: 8000 }, periodSeconds: 1, timeoutSeconds: 5 },
  };
  const backend = { service: { name: "web", port: { number: 80 } } };
  await runShell("kubectl create namespace shop");
  await applyObjects(
    buildObject("apps/v1", "Deployment", "web", {
      replicas: 3,
      strategy: { rollingUpdate: { maxSurge: 2, maxUnavailable: 0 } },
      selector: { matchLabels: labels },
      template: { metadata: { labels }, spec: { containers: [container] } },
    }),
    buildObject("v1", "Service", "web", { clusterIP: CLUSTER_IP, selector: labels, ports }),
    buildObject("v1", "Service", "web-pods", { clusterIP: "None", selector: labels, ports }),
    buildObject("networking.k8s.io/v1", "Ingress", "web", {
      rules: [{ http: { paths: [{ path: "/", pathType: "Prefix", backend }] } }],
    }),
  );
  await runShell("kubectl -n shop rollout status deployment/web --timeout=90s");
  for (const send of Object.values(ROUTES)) await waitUntil(() => send(0));
}

/**
 * Replaces every pod and waits until the old pods are deleted. Rejects if no controller updates the slices.
 */
export async function restartApp() {
  const oldPods = (await runShell("kubectl -n shop get pods -o name")).replaceAll("\n", " ");
  await runShell("kubectl -n shop rollout restart deployment/web");
  await runShell(`kubectl -n shop wait --for=delete ${oldPods} --timeout=120s`);
  for (const send of Object.values(ROUTES)) await send(0);
}
