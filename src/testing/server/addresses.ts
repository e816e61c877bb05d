import { isIPv4, isIPv6 } from "node:net";

export interface Address {
  readonly family: "IPv4" | "IPv6";
  readonly canonical: string;
  /** True for a loopback, unspecified or link-local address, which is invalid in an endpoint. */
  readonly reserved: boolean;
}

/** Every write validates the same addresses again, and parsing IPv6 is slow. */
const cache = new Map<string, Address | undefined>();
const MAX_CACHE_SIZE = 10_000;

/** Parses an IP as leniently as Kubernetes does: leading zeros are decimal, and `::ffff:a.b.c.d` is IPv4. */
export function parseAddress(text: string): Address | undefined {
  if (cache.size > MAX_CACHE_SIZE) cache.clear();
  if (!cache.has(text)) cache.set(text, parseUncached(text));
  return cache.get(text);
}

function parseUncached(text: string): Address | undefined {
  if (isIPv4(text)) return buildIPv4Address(text);
  const unpadded = text.replace(/\d+(\.\d+){3}$/, (quad) => quad.split(".").map(Number).join("."));
  if (isIPv4(unpadded)) return buildIPv4Address(unpadded);
  if (!isIPv6(unpadded) || unpadded.includes("%")) return undefined;

  const canonical = new URL(`http://[${unpadded}]`).hostname.slice(1, -1);
  const mapped = /^::ffff:(\w+):(\w+)$/.exec(canonical);
  if (!mapped) return { family: "IPv6", canonical, reserved: /^(::1?$|fe[89ab]\w:|ff\w2:)/.test(canonical) };
  const halves = mapped.slice(1).map((half) => Number.parseInt(half, 16));
  return buildIPv4Address(halves.flatMap((half) => [half >> 8, half & 255]).join("."));
}

function buildIPv4Address(canonical: string): Address {
  return {
    family: "IPv4",
    canonical,
    reserved: /^(0\.0\.0\.0$|127\.|169\.254\.|224\.0\.0\.)/.test(canonical),
  };
}
