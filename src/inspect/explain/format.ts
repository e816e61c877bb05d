import { alignColumns, formatCount, formatTable, formatUnchecked, joinParagraphs } from "../text-format.ts";
import type { PodExplanation } from "./explain-pod.ts";
import type { Explanation } from "./explain-service.ts";
import type { Overview } from "./overview.ts";

/** Limits only the text output. The JSON output is complete. */
const MAX_NEAR_MISSES = 10;
const LABELS = { fault: "Cause:", suspicion: "Suspect:", note: "Note:" };
const UNKNOWN = "<unknown>";

const NEXT_STEPS = [
  "If requests still fail, the endpoints are not the cause. Check, in this order:",
  "  whether the app listens on the target port, on all addresses and not on 127.0.0.1 alone",
  "  the NetworkPolicies of both namespaces",
  "  the name and port that the client uses, and cluster DNS",
  "  kube-proxy or the network plugin on the client's Node",
];

export function formatExplanation(explanation: Explanation): string {
  const { namespace, service, verdict, causes, selector, notes, hints, hasSlices, endpoints, nearMisses } =
    explanation;
  const heading = alignColumns([
    ["Verdict:", verdict.text],
    ...causes.flatMap(({ severity, message, cure }) => [
      [LABELS[severity], message],
      ["Try:", cure],
    ]),
  ]);
  const details = alignColumns([
    ["Service:", `${namespace}/${service}`],
    ["Selector:", selector],
    ...hints.flatMap(({ family, code, message }) =>
      code === "not-requested" ? [] : [[hints.length > 1 ? `${family} hints:` : "Hints:", message]],
    ),
    ...notes.flatMap(({ code, message }) =>
      causes.some((cause) => cause.code === code) ? [] : [["Note:", message]],
    ),
  ]);
  const rows = endpoints.map(({ pod, address, slice, conditions, ports, hints, reasons }) => {
    const trueConditions = Object.entries(conditions).flatMap(([name, isTrue]) => (isTrue ? name : []));
    const published = [slice, trueConditions.join(), ports.join(), hints.join()];
    const reason = reasons.map(({ message }) => message).join("; ");
    return [pod, address, ...(hasSlices ? published : published.map(() => UNKNOWN)), reason];
  });
  return joinParagraphs(
    heading,
    details,
    formatTable(["POD", "ADDRESS", "SLICE", "CONDITIONS", "PORTS", "HINTS", "REASON"], rows),
    formatNearMisses(
      "Pods that nearly match, best match first:",
      "POD",
      nearMisses.map(({ pod, needs, has }) => [pod, needs, has]),
    ),
    verdict.status === "ok" && verdict.serving > 0 && hasSlices ? NEXT_STEPS : [],
    formatUnchecked(explanation.unchecked),
  );
}

export function formatOverview({ services, troubles, unchecked }: Overview): string {
  const rows = troubles.map(({ namespace, service, verdict: { status, serving, total }, causes }) => [
    namespace,
    service,
    status,
    `${serving}/${total}`,
    causes[0]?.message ?? "",
  ]);
  const verdict =
    rows.length > 0
      ? `${rows.length} to investigate. For details, run slicekeeper explain NAMESPACE/SERVICE.`
      : "none lacks traffic or appears misconfigured.";
  return joinParagraphs(formatTable(["NAMESPACE", "SERVICE", "STATUS", "SERVING", "CAUSE"], rows), [
    `Of ${formatCount(services, "Service")}, ${verdict}`,
    ...formatUnchecked(unchecked),
  ]);
}

export function formatPodExplanation({
  namespace,
  pod,
  routes,
  nearMisses,
  unchecked,
}: PodExplanation): string {
  const routeCount = routes.filter(({ getsTraffic }) => getsTraffic).length;
  const rows = routes.map(({ service, getsTraffic, ports, reasons }) => [
    service,
    getsTraffic ? "yes" : "no",
    ports.join(),
    reasons.map(({ message }) => message).join("; "),
  ]);
  return joinParagraphs(
    alignColumns([
      [
        "Verdict:",
        `${namespace}/${pod} gets traffic from ${routeCount > 0 ? formatCount(routeCount, "Service") : "no Service"}`,
      ],
    ]),
    formatTable(["SERVICE", "TRAFFIC", "PORTS", "REASON"], rows),
    formatNearMisses(
      "Services that nearly select it:",
      "SERVICE",
      nearMisses.map(({ service, needs, has }) => [service, needs, has]),
    ),
    formatUnchecked(unchecked),
  );
}

function formatNearMisses(title: string, nameHeader: string, rows: readonly string[][]): string[] {
  const omittedCount = rows.length - MAX_NEAR_MISSES;
  if (rows.length === 0) return [];
  return [
    title,
    ...formatTable([nameHeader, "NEEDS", "HAS"], rows.slice(0, MAX_NEAR_MISSES)),
    ...(omittedCount > 0 ? [`and ${omittedCount} more, which -o json lists`] : []),
  ];
}
