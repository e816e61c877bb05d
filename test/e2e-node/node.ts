import { execFile } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { stringify } from "yaml";
import { KUBE_PROXY_FLAGS } from "../support/env/isolation.ts";
import { startProcess } from "../support/env/processes.ts";
import { waitUntil } from "../support/wait.ts";

export const KUBECONFIG = "/etc/kubernetes/admin.conf";
export const BASE_IMAGE = "localhost/base:1";
export const PORTS = { ingress: 8080, dns: 5353 };
const NODE_ADDRESS = "192.168.99.2";

/** Runs a shell `command` as the cluster admin. Resolves to its stdout and stderr, or rejects with them. */
export function runShell(command: string, input = ""): Promise<string> {
  return new Promise((resolve, reject) => {
    const env = { ...process.env, KUBECONFIG, KUBECACHEDIR: "/run/kube", HELM_CACHE_HOME: "/run/helm" };
    const child = execFile("sh", ["-ec", command], { env }, (error, stdout, stderr) =>
      error ? reject(new Error(`${command}\n${stdout}${stderr}`)) : resolve(stdout + stderr),
    );
    child.stdin?.on("error", () => {}).end(input);
  });
}

export const applyObjects = (...items: object[]) =>
  runShell("kubectl apply -f -", JSON.stringify({ apiVersion: "v1", kind: "List", items }));

function writeFile(path: string, text: string, mode = 0o644): string {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode });
  return path;
}

/** Starts containerd without cgroups and OOM score adjustment, which the namespaces do not permit. */
async function startContainerd() {
  const runc = writeFile("/run/runc-rootless", '#!/bin/sh\nexec runc --rootless=true "$@"\n', 0o755);
  const cri = 'plugins."io.containerd.grpc.v1.cri"';
  const config = `version = 2
    [${cri}]
    sandbox_image = "${BASE_IMAGE}"
    disable_cgroup = true
    disable_apparmor = true
    disable_hugetlb_controller = true
    restrict_oom_score_adj = true
    cni = { bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }
    [${cri}.containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    options = { BinaryName = "${runc}" }`;
  const ipam = { type: "host-local", subnet: "10.244.0.0/16", routes: [{ dst: "0.0.0.0/0" }] };
  const network = { cniVersion: "1.0.0", name: "pods", plugins: [{ type: "ptp", ipam }] };
  writeFile("/etc/cni/net.d/00-pods.conflist", JSON.stringify(network));
  const containerd = startProcess("containerd", ["--config", writeFile("/run/containerd.toml", config)]);
  await containerd.waitUntilReady(() => runShell("ctr version"));
  await runShell('tar -C "$IMAGES" -c . | ctr -n k8s.io images import -');
}

async function startKubernetes() {
  const etcd = "http://127.0.0.1:2379";
  startProcess("etcd", ["--data-dir=/var/lib/etcd", "--unsafe-no-fsync"]);
  const kubeadm = "kubeadm.k8s.io/v1beta4";
  const documents = [
    {
      apiVersion: kubeadm,
      kind: "InitConfiguration",
      localAPIEndpoint: { advertiseAddress: NODE_ADDRESS },
      nodeRegistration: { imagePullPolicy: "Never", taints: [] },
    },
    {
      apiVersion: kubeadm,
      kind: "ClusterConfiguration",
      kubernetesVersion: /v[\d.]+/.exec(await runShell("kubeadm version -o short"))?.[0],
      imageRepository: "localhost",
      etcd: { external: { endpoints: [etcd] } },
    },
    {
      apiVersion: "kubelet.config.k8s.io/v1beta1",
      kind: "KubeletConfiguration",
      cgroupDriver: "cgroupfs",
      cgroupsPerQOS: false,
      enforceNodeAllocatable: ["none"],
      oomScoreAdj: 0,
      failSwapOn: false,
      resolvConf: "",
      evictionHard: { "memory.available": "1Mi" },
      imageGCHighThresholdPercent: 100,
      makeIPTablesUtilChains: false,
      fileCheckFrequency: "1s",
    },
  ];
  const config = writeFile(
    "/run/kubeadm.yaml",
    documents.map((document) => stringify(document)).join("---\n"),
  );
  const runInitPhases = async (...names: string[]) => {
    for (const name of names) await runShell(`kubeadm init phase ${name} --config ${config}`);
  };
  await runInitPhases("certs all", "kubeconfig all", "control-plane all", "kubelet-start");
  const kubelet = startProcess("kubelet", [
    "--config=/var/lib/kubelet/config.yaml",
    "--kubeconfig=/etc/kubernetes/kubelet.conf",
  ]);
  await kubelet.waitUntilReady(() =>
    runShell("kubectl --kubeconfig=/etc/kubernetes/super-admin.conf get --raw /readyz"),
  );
  await runInitPhases("upload-config all", "bootstrap-token");
  await kubelet.waitUntilReady(() => runShell("kubectl wait --for=condition=Ready node/node --timeout=5s"));
}

/** Starts three independent EndpointSlice consumers: CoreDNS, kube-proxy and Traefik. */
function startConsumers() {
  const corefile = `cluster.local:${PORTS.dns} {
    bind 127.0.0.1
    kubernetes {
      kubeconfig ${KUBECONFIG}
      ttl 0
    }
  }`;
  startProcess("coredns", ["-conf", writeFile("/run/Corefile", corefile)]);
  startProcess("kube-proxy", [`--kubeconfig=${KUBECONFIG}`, ...KUBE_PROXY_FLAGS]);
  const traefik = [
    `--entrypoints.web.address=127.0.0.1:${PORTS.ingress}`,
    "--providers.kubernetesingress",
    "--providers.providersthrottleduration=500ms",
    "--global.checknewversion=false",
  ];
  startProcess("traefik", traefik, { KUBECONFIG });
}

/**
 * Starts a single-node cluster. Call it only in the namespaces from main.ts, whose exit ends its processes.
 */
export async function startNode() {
  if (!process.env.IMAGES) throw new Error("run this with npm run test:node");
  await startContainerd();
  await startKubernetes();
  startConsumers();
  await waitUntil(() => runShell("kubectl get serviceaccount default"));
}
