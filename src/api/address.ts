export type Family = "IPv4" | "IPv6";

const IPV4_PATTERN = /^(\d+)\.(\d+)\.(\d+)\.(\d+)$/;
const CANONICAL_IPV4_PATTERN = /^(?:(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)(?:\.(?!$)|$)){4}$/;
const IPV6_PATTERN = /^([0-9a-f:]*:)([0-9a-f]*|[\d.]+)$/i;
const IPV4_MAPPED_PATTERN = /^::ffff:([0-9a-f]{1,4}):([0-9a-f]{1,4})$/;
const RESERVED_PATTERN = /^(0\.0\.0\.0$|127\.|169\.254\.|224\.0\.0\.|::1?$|fe[89ab][0-9a-f]:|ff[0-9a-f]2:)/;

/**
 * Returns the canonical form of the IP address `text`, or "" if it is invalid. As in Kubernetes, octets with
 * leading zeros are decimal, and an IPv4-mapped address is IPv4.
 */
export function canonicalizeIp(text: string): string {
  return text.includes(":") ? canonicalizeIpv6(text) : canonicalizeIpv4(text);
}

export function getIpFamily(ip: string): Family {
  return ip.includes(":") ? "IPv6" : "IPv4";
}

/** Returns the key that identifies an Endpoints address and the slice endpoint that mirrors it. */
export function getAddressKey(ip: string, targetUid = ""): string {
  return `${ip} ${targetUid}`;
}

/**
 * Returns false for the addresses that the API server rejects: invalid, unspecified, loopback, link-local and
 * link-local multicast.
 */
export function isPublishable(canonicalAddress: string): boolean {
  return canonicalAddress !== "" && !RESERVED_PATTERN.test(canonicalAddress);
}

function canonicalizeIpv4(text: string): string {
  // Fast path: nearly every address is already canonical.
  if (CANONICAL_IPV4_PATTERN.test(text)) return text;
  const octets = IPV4_PATTERN.exec(text)?.slice(1).map(Number);
  return octets?.every((octet) => octet <= 255) ? octets.join(".") : "";
}

function canonicalizeIpv6(text: string): string {
  const [, head, tail = ""] = IPV6_PATTERN.exec(text) ?? [];
  if (head === undefined) return "";
  const lastGroup = tail.includes(".") ? canonicalizeIpv4(tail) || "invalid" : tail;
  const url = `http://[${(head + lastGroup).replace(/(^|:)0+(?=[0-9a-f]{4}(:|$))/gi, "$1")}]`;
  if (!URL.canParse(url)) return "";
  const ip = new URL(url).hostname.slice(1, -1);
  const words = IPV4_MAPPED_PATTERN.exec(ip)?.slice(1);
  if (!words) return ip;
  return words.flatMap((word) => [Number.parseInt(word, 16) >> 8, Number.parseInt(word, 16) & 255]).join(".");
}
