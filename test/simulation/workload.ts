import { ApiError } from "../../src/client/errors.ts";
import type { PodOptions, PodState, ServiceOptions } from "../../src/testing/builders.ts";
import {
  endpoints,
  type MemoryCluster,
  node,
  nodes,
  type Plain,
  pod,
  podIP,
  rollingUpdate,
  service,
} from "../../src/testing/index.ts";
import { getObjectRef } from "../../src/testing/server/registry.ts";
import { SELECTOR_ANNOTATION } from "../support/oracle/facts.ts";
import type { Random } from "../support/random.ts";

const NODE_COUNT = 4;
const SERVICES = ["shop/web", "shop/web", "shop/api", "blog/web"];
const STATES: PodState[] = [
  "ready",
  "ready",
  "ready",
  "unready",
  "unready",
  "pending",
  "terminating",
  "stopped",
  "failed",
];
const SELECTORS: ServiceOptions["selector"][] = [
  { app: "web" },
  { app: "web" },
  { app: "web", track: "stable" },
  { track: "canary" },
];
const EXPRESSIONS = ["app=web", "app=web", "app=web,track in (stable,canary)", "app=web,track!=canary"];
const FAMILIES = [["IPv4"], ["IPv4"], ["IPv4", "IPv6"], ["IPv6"]];
const HTTP = { name: "http", port: 80, targetPort: 8080 };
const NAMED = { name: "named", port: 81, targetPort: "http", appProtocol: "h2c" };
const PORTS = [[HTTP], [{ ...HTTP, targetPort: 8081 }], [NAMED], [HTTP, NAMED]];
const HINTS: ServiceOptions[] = [
  {},
  { annotations: { "service.kubernetes.io/topology-mode": "Auto" } },
  { trafficDistribution: "PreferClose" },
  { trafficDistribution: "PreferSameNode" },
];
const MANUAL_IPS = ["192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4", "2001:DB8::1"];

/**
 * Runs `change`, and ignores 403, 404, 409 and `ignoredCodes`, as from a terminating namespace or a name
 * collision.
 */
export function tryChange(change: () => void, ...ignoredCodes: number[]): void {
  try {
    change();
  } catch (error) {
    if (!(error instanceof ApiError && [403, 404, 409, ...ignoredCodes].includes(error.code))) throw error;
  }
}

/** Populates `cluster`, and returns the actions that users, kubelets and Deployments can take on it. */
export function createWorkload(
  cluster: MemoryCluster,
  random: Random,
  signal: AbortSignal,
  usesAnnotation: boolean,
) {
  const { clock } = cluster;
  const { pick, nextBoolean, nextInt } = random;
  const templates = new Map<string, PodOptions>();
  const specs = new Map<string, ServiceOptions>();
  /** The value of the selector annotation, for each Service that has it. */
  const expressions = new Map<string, string>();
  const apply = (object: Plain): void => tryChange(() => cluster.apply(object));
  const schedule = (maxMs: number, change: () => void) =>
    clock.after(random.nextDurationMs(1, maxMs), change);

  function pickService() {
    const key = pick(SERVICES);
    const [namespace = "", name = ""] = key.split("/");
    return { key, namespace, name };
  }

  function addPodTemplate(namespace: string): string {
    const index = templates.size;
    const name = `pod-${index}`;
    // Occasionally uses another pod's address, or a loopback address that is invalid in an endpoint.
    const ip = nextBoolean(0.03) ? "127.0.0.3" : podIP(nextBoolean(0.05) ? 0 : index);
    templates.set(name, {
      namespace,
      ip: nextBoolean(0.8) ? [ip, podIP(index, "IPv6")] : ip,
      labels: { app: "web", track: nextBoolean(0.7) ? "stable" : "canary" },
      node: nextBoolean(0.04) ? null : `node-${nextInt(NODE_COUNT)}`,
      ports: nextBoolean(0.1) ? [] : [{ name: "http", containerPort: pick([8080, 8080, 9090]) }],
      spec: nextBoolean(0.1) ? { hostname: name, subdomain: "web" } : {},
    });
    return name;
  }

  function setPod(name: string, state: PodState | "gone"): void {
    const template = templates.get(name);
    if (state === "gone") cluster.remove("Pod", { namespace: template?.namespace ?? "", name });
    else apply(pod(name, { ...template, state, at: clock.now() }));
  }

  function pickPod(): string {
    return pick(cluster.refs("Pod"))?.name ?? addPodTemplate("shop");
  }

  function pickSpec(): ServiceOptions {
    const isHeadless = nextBoolean(0.2);
    return {
      selector: nextBoolean(0.2) ? null : pick(SELECTORS),
      ipFamilies: pick(FAMILIES),
      ports: isHeadless && nextBoolean(0.4) ? [] : pick(PORTS),
      clusterIP: isHeadless ? "None" : undefined,
      publishNotReadyAddresses: nextBoolean(0.15),
      ...pick(HINTS),
    };
  }

  function putService({ key, namespace, name } = pickService(), changes: ServiceOptions = {}): void {
    if (cluster.find("Service", { namespace, name })?.metadata.deletionTimestamp) return;
    const spec = { ...(specs.get(key) ?? pickSpec()), ...changes, namespace };
    specs.set(key, spec);
    const expression = expressions.get(key);
    const annotations = { ...spec.annotations, ...(expression && { [SELECTOR_ANNOTATION]: expression }) };
    apply(service(name, { ...spec, annotations }));
  }

  function writeEndpoints({ namespace, name } = pickService()): void {
    const buildSubset = (port: number) => ({
      addresses: [...new Set([pick(MANUAL_IPS), ...random.pickSubset(MANUAL_IPS, 0.5)])].map((ip) => ({
        ip,
      })),
      notReadyAddresses: random.pickSubset(["192.0.2.8", "192.0.2.9"], 0.3).map((ip) => ({ ip })),
      ports: [{ name: `p${port}`, port }],
    });
    const subsets = nextBoolean(0.3)
      ? [buildSubset(5432), buildSubset(5433)]
      : [buildSubset(pick([5432, 5432, 6432]))];
    const labels: Record<string, string> = nextBoolean(0.1)
      ? { "endpointslice.kubernetes.io/skip-mirror": "true" }
      : { team: pick(["a", "b"]) };
    apply(endpoints(name, { namespace, subsets, labels }));
  }

  function moveToAnnotation(target = pickService()): void {
    expressions.set(target.key, pick(EXPRESSIONS));
    putService(target, { selector: null });
  }

  function createService(target = pickService()): void {
    specs.set(target.key, nextBoolean(0.5) ? (specs.get(target.key) ?? pickSpec()) : pickSpec());
    expressions.delete(target.key);
    if (usesAnnotation && nextBoolean(0.4)) {
      moveToAnnotation(target);
      return;
    }
    const isSelectorless = specs.get(target.key)?.selector === null;
    const endpointsFirst = nextBoolean(0.5);
    if (isSelectorless && endpointsFirst) writeEndpoints(target);
    putService(target);
    if (isSelectorless && !endpointsFirst) writeEndpoints(target);
  }

  const commonActions = {
    changePod: () => setPod(pickPod(), pick(STATES)),
    addPod: () => setPod(addPodTemplate(pickService().namespace), pick(STATES)),
    deletePod: () => setPod(pickPod(), "gone"),
    flapReadiness() {
      const name = pickPod();
      setPod(name, "unready");
      schedule(2000, () => signal.aborted || setPod(name, "ready"));
    },
    rollOut() {
      const { namespace } = pickService();
      const old = cluster.refs("Pod", { namespace }).slice(0, 1 + nextInt(4));
      const pairs = old.map(({ name }) => ({ old: name, new: addPodTemplate(namespace) }));
      const timing = {
        perSecond: 1000 / random.nextDurationMs(5, 2000),
        stepMs: random.nextDurationMs(2, 1000),
      };
      rollingUpdate({
        ...timing,
        replacements: pairs.length,
        clock,
        signal,
        change: (index, generation, state) => setPod(pairs[index]?.[generation] ?? "", state),
      });
    },
  };

  const rareActions = {
    recreatePod() {
      const name = pickPod();
      setPod(name, "gone");
      templates.set(name, {
        ...templates.get(name),
        ...(nextBoolean(0.5) && { ip: podIP(500 + nextInt(500)) }),
      });
      setPod(name, pick(STATES));
    },
    movePod() {
      const name = pickPod();
      setPod(name, "gone");
      const ip = nextBoolean(0.5) && { ip: podIP(500 + nextInt(500)) };
      templates.set(name, { ...templates.get(name), ...ip, node: `node-${nextInt(NODE_COUNT)}` });
      setPod(name, nextBoolean(0.7) ? "ready" : pick(STATES));
    },
    relabelPod() {
      const name = pickPod();
      templates.set(name, {
        ...templates.get(name),
        labels: { app: pick(["web", "db"]), track: pick(["stable", "canary"]) },
      });
      setPod(name, "ready");
    },
    changePorts: () => putService(pickService(), { ports: pick(PORTS) }),
    changeSelector: () => putService(pickService(), { selector: pick(SELECTORS) }),
    dropSelector: () => putService(pickService(), { selector: null }),
    /**
     * Its Endpoints is mirrored meanwhile, so restoring the selector causes a handover from the mirroring
     * controller.
     */
    dropSelectorTemporarily() {
      const target = pickService();
      const { selector } = specs.get(target.key) ?? {};
      putService(target, { selector: null });
      const restore = () => signal.aborted || putService(target, { selector: selector ?? pick(SELECTORS) });
      clock.after(random.nextDurationMs(200, 10_000), restore);
    },
    changeHints: () =>
      putService(pickService(), { annotations: undefined, trafficDistribution: undefined, ...pick(HINTS) }),
    changeLabels: () => putService(pickService(), { labels: { release: pick(["a", "b"]) } }),
    changePublishing: () => putService(pickService(), { publishNotReadyAddresses: nextBoolean(0.5) }),
    changeType: () => putService(pickService(), { type: pick(["ExternalName", "ClusterIP", "ClusterIP"]) }),
    changeFamilies() {
      const target = pickService();
      const [primary = "IPv4"] = specs.get(target.key)?.ipFamilies ?? [];
      const second = nextBoolean(0.5) ? [primary === "IPv4" ? "IPv6" : "IPv4"] : [];
      putService(target, { ipFamilies: [primary, ...second] });
    },
    changeNode() {
      const zone = nextBoolean(0.15) ? undefined : `zone-${pick([..."abc"])}`;
      apply(
        node(`node-${nextInt(NODE_COUNT)}`, {
          zone,
          cpu: pick(["4", "4", "6500m"]),
          ready: nextBoolean(0.8),
        }),
      );
    },
    deleteNode: () => cluster.remove("Node", { namespace: "", name: `node-${nextInt(NODE_COUNT)}` }),
    deleteService: () => cluster.remove("Service", pickService()),
    recreateService() {
      const target = pickService();
      cluster.remove("Service", target);
      if (nextBoolean(0.5)) createService(target);
      else schedule(10_000, () => createService(target));
    },
    deleteServiceWithFinalizer() {
      const target = pickService();
      const setFinalizers = (finalizers: string[]) =>
        tryChange(() =>
          cluster.edit("Service", target, ({ metadata }) => Object.assign(metadata, { finalizers })),
        );
      setFinalizers(["example.com/load-balancer"]);
      cluster.remove("Service", target);
      if (nextBoolean(0.8)) schedule(20_000, () => setFinalizers([]));
    },
    writeEndpoints() {
      const target = pickService();
      if (specs.get(target.key)?.selector === null) writeEndpoints(target);
    },
    /** The user removes the selector, and lists the same pods in a manual Endpoints. */
    adoptPods() {
      const target = pickService();
      const subsets = cluster.find("Endpoints", target)?.subsets?.map(({ addresses = [], ports }) => ({
        addresses: [...addresses.map(({ ip }) => ({ ip })), { ip: "192.0.2.1" }],
        ports,
      }));
      expressions.delete(target.key);
      putService(target, { selector: null });
      if (subsets) apply(endpoints(target.name, { namespace: target.namespace, subsets }));
    },
    recreateNamespace() {
      cluster.setNamespace("blog", "terminating");
      schedule(20_000, () => {
        for (const kind of ["Pod", "EndpointSlice", "Endpoints", "Service"] as const) {
          for (const object of cluster.objects(kind, { namespace: "blog" }))
            cluster.remove(kind, getObjectRef(object));
        }
        cluster.setNamespace("blog", "active");
      });
    },
  };

  const annotationActions = {
    moveToAnnotation: () => moveToAnnotation(),
    moveFromAnnotation() {
      const target = pickService();
      if (expressions.delete(target.key))
        putService(target, { selector: nextBoolean(0.8) ? pick(SELECTORS) : null });
    },
  };

  for (const initialNode of nodes(NODE_COUNT)) apply(initialNode);
  for (let count = 4 + nextInt(14); count > 0; count--)
    setPod(addPodTemplate(pickService().namespace), nextBoolean(0.8) ? "ready" : pick(STATES));
  for (let count = 3; count > 0; count--) {
    const target = pickService();
    if (!specs.has(target.key)) createService(target);
  }
  return { commonActions, rareActions, annotationActions };
}
