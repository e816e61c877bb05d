import { canonicalizeIp, type Family, getIpFamily } from "./address.ts";
import type { Attachment, Pod } from "./pod.ts";
import type { Service } from "./service.ts";

/** Exceeds any real pod's address count, and bounds the memory that a forged annotation can use. */
const MAX_ATTACHMENTS = 128;
const MAX_NETWORK_NAME_LENGTH = 63 + 1 + 253;

/** Parses `status`, the value of Multus' network-status annotation. Malformed entries are skipped. */
export function parseAttachments(
  status: string,
  namespace: string,
  isIpAllowed: (ip: string) => boolean,
): Attachment[] {
  const attachments: Attachment[] = [];
  for (const entry of parseJsonArray(status)) {
    const { name, ips } = (entry ?? {}) as { name?: unknown; ips?: unknown };
    if (typeof name !== "string" || name.length > MAX_NETWORK_NAME_LENGTH || !Array.isArray(ips)) continue;
    // Older Multus versions omit the namespace if it is the pod's.
    const network = name.includes("/") ? name : `${namespace}/${name}`;
    for (const text of ips) {
      const ip = typeof text === "string" ? canonicalizeIp(text) : "";
      if (ip && attachments.push({ network, ip, isAllowed: isIpAllowed(ip) }) === MAX_ATTACHMENTS)
        return attachments;
    }
  }
  return attachments;
}

function parseJsonArray(json: string): unknown[] {
  try {
    const value: unknown = JSON.parse(json);
    return Array.isArray(value) ? value : [];
  } catch {
    return [];
  }
}

/** Returns `pod` with its addresses on `service.network`, or unchanged if the Service names no network. */
export function applyServiceNetwork<T extends Pod | undefined>(service: Service | undefined, pod: T): T {
  if (!pod || !service?.network) return pod;
  const getAddress = (family: Family): string =>
    getAttachments(service, pod, family).find(({ isAllowed }) => isAllowed)?.ip ?? "";
  return { ...pod, IPv4: getAddress("IPv4"), IPv6: getAddress("IPv6") };
}

/** Explains why `pod` has no `family` address on `service.network`. */
export function explainMissingAddress(
  service: Service,
  pod: Pod,
  family: Family,
): { isRefused: boolean; text: string } {
  const [disallowed] = getAttachments(service, pod, family);
  if (!pod.attachments)
    return { isRefused: true, text: "secondary networks are disabled without --network-cidrs" };
  if (disallowed) return { isRefused: true, text: `${disallowed.ip} is outside --network-cidrs` };
  const text = `its network-status annotation has no ${family} address on ${service.network}`;
  return { isRefused: false, text };
}

function getAttachments({ network }: Service, { attachments = [] }: Pod, family: Family): Attachment[] {
  return attachments.filter(
    (attachment) => attachment.network === network && getIpFamily(attachment.ip) === family,
  );
}
