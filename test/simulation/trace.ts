import type { MemoryCluster, Plain } from "../../src/testing/index.ts";
import { formatFact, LABELS } from "../support/oracle/facts.ts";
import { WATCHED_KINDS } from "./supervisor.ts";

/** Prints each change to the cluster on one line. */
export function traceChanges(cluster: MemoryCluster, trace: (text: string) => void): void {
  for (const kind of WATCHED_KINDS) {
    cluster.subscribe(kind, (type, object, manager) => {
      const { namespace = "", name, uid, resourceVersion, deletionTimestamp, finalizers } = object.metadata;
      const fields = [`v${resourceVersion}`, manager, type, kind, `${namespace}/${name}`, formatUid(uid)];
      const flags = [deletionTimestamp && "terminating", finalizers && "held"];
      trace([...fields, ...flags, type !== "DELETED" && formatObject(object)].filter(Boolean).join(" "));
    });
  }
}

function formatUid(uid = ""): string {
  return `#${Number(uid.slice(-12))}`;
}

function formatObject(object: Plain): string {
  const { labels, annotations, ownerReferences } = object.metadata;
  switch (object.kind) {
    case "EndpointSlice": {
      const endpoints = (object.endpoints ?? []).map(({ addresses, targetRef, conditions, hints }) => {
        const flags = Object.entries(conditions ?? {}).map(([flag, isSet]) => (isSet ? flag[0] : "-"));
        return `${targetRef?.name ?? addresses}:${flags.join("")}${hints?.forZones?.[0]?.name.slice(-2) ?? ""}`;
      });
      const source = `${labels?.[LABELS.sliceManager]?.split(/[-.]/)[0]}/${labels?.[LABELS.service]}`;
      const owners = ownerReferences?.map(({ uid }) => formatUid(uid));
      return `${source} owner ${owners} ${object.addressType} ${formatFact.ports(object.ports)} ${endpoints.join(" ")}`;
    }
    case "Endpoints":
      return (object.subsets ?? [])
        .map(({ ports, addresses = [], notReadyAddresses = [] }) => {
          const names = [addresses, notReadyAddresses].map((list) =>
            list.map(({ ip, targetRef }) => targetRef?.name ?? ip),
          );
          return `${formatFact.ports(ports)} ready [${names[0]}] not [${names[1]}]`;
        })
        .join(" ");
    case "Pod": {
      const { phase, conditions, podIPs } = object.status ?? {};
      const port = object.spec?.containers[0]?.ports?.[0]?.containerPort;
      const ips = podIPs?.map(({ ip }) => ip);
      return `${phase} ready=${conditions?.[0]?.status} ${ips} ${object.spec?.nodeName} port ${port} ${JSON.stringify(labels)}`;
    }
    default:
      return JSON.stringify({
        ...object,
        apiVersion: undefined,
        kind: undefined,
        metadata: { labels, annotations },
      });
  }
}
